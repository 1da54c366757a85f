package instances

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestALabelThatCannotBeSetIsLeftOut(t *testing.T) {
	labels, err := ParseLabels(map[string]string{
		"team":                        "{{ .Tags.team }} ",
		"example.com/where":           "{{ .ClusterID }}.{{ .Region }}.{{ .SubRegion }}.{{ .VmType }}.{{ .ID }}",
		"service":                     "{{ .Tags.Service }}.{{ .Tags.Roles }}",
		"functions":                   `{{ if eq (len .Roles) 2 }}{{ index .Tags "team" | printf "%.2s" }}{{ end }}`,
		"missing-tag":                 "{{ .Tags.nothing }}",
		"missing-field":               "{{ .Nothing }}",
		"illegal-value":               "{{ .Tags.Name }}",
		"node-role.kubernetes.io/gpu": "",
		labelNet:                      "overridden",
	})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{
		"team":                      "shop",
		"service":                   "billing.db",
		"functions":                 "sh",
		"example.com/where":         "prod.eu-west-2.eu-west-2a.tinav7.c4r8p1.i-0a1b2c3d",
		"topology.outscale.com/net": "vpc-0a1b2c3d",
		"role.outscale.com/worker":  "",
	}, labels.render(t.Context(), cluster.NewIdentity("prod"), &outscale.VM{
		ID:   "i-0a1b2c3d",
		Zone: "eu-west-2a",
		Type: "tinav7.c4r8p1",
		Net:  "vpc-0a1b2c3d",
		Tags: cluster.Tags{
			"team":                 "shop",
			"Service":              "billing",
			"Roles":                "db",
			"Name":                 "my worker",
			"OscK8sRole/worker":    "",
			"OscK8sRole/not a key": "",
		},
	}))
}

func TestABadKeyOrTemplateStopsStartUp(t *testing.T) {
	for key, text := range map[string]string{"my team": "a", "team": "{{ .Tags.team"} {
		_, err := ParseLabels(map[string]string{key: text})
		require.ErrorContains(t, err, "--extra-node-labels")
		require.ErrorContains(t, err, key)
	}
}

func TestLabelsFollowTheVMButNotOverAPersonsValue(t *testing.T) {
	inCluster(t, simulator.Behavior{}, func(t *testing.T, w *testCluster) {
		var err error
		w.labels, err = ParseLabels(map[string]string{"team": "{{ .Tags.team }}"})
		require.NoError(t, err)
		vm := w.Cloud.AddVM(w.Cluster.Worker(0))
		client := fake.NewSimpleClientset(nodeOf(vm))
		env := controller.Env{
			Inventory: w.inv,
			Kube:      client,
			Informers: informers.NewSharedInformerFactory(client, 0),
			Watchdog:  &controller.Watchdog{},
		}
		w.KeepLabels(t.Context(), env)
		env.Informers.Start(t.Context().Done())

		// Act between passes: the fake client ignores the precondition that settles a race with one.
		time.Sleep(w.inv.Timing.Period / 2)
		retag := func(tags ...string) map[string]string {
			w.Cloud.EditVM(vm.ID, func(vm *simulator.VM) { vm.Tags = w.Cluster.Tags(tags...) })
			time.Sleep(5 * time.Minute)
			node, err := client.CoreV1().Nodes().Get(t.Context(), vm.PrivateDNSName, metav1.GetOptions{})
			require.NoError(t, err)
			return node.Labels
		}
		assert.Equal(t, map[string]string{labelNet: w.Cluster.NetID, "team": "a"}, retag("team", "a"))
		assert.Equal(t, "b", retag("team", "b")["team"])
		assert.Contains(t, retag("OscK8sRole/gpu", ""), "role.outscale.com/gpu")
		assert.Equal(t, "c", retag("team", "c")["team"], "the tag was away for a while")

		require.NoError(t, kube.Label(t.Context(), client, vm.PrivateDNSName, map[string]string{"team": "mine"}))
		client.ClearActions()
		assert.Equal(t, "mine", retag("team", "d")["team"])
		assert.Len(t, client.Actions(), 1, "nothing but this test's read")
	})
}
