package manifests

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

const (
	webYAML = `apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports:
  - {name: http, port: 80}
  - {name: https, port: 443, nodePort: 30000}
`
	apiJSON = `{"kind": "Service", "metadata": {"name": "api", "namespace": "shop"}, "spec": {"type": "LoadBalancer"}}`
)

// manifestCases gives for each file the Services in it, or part of the error.
var manifestCases = map[string]string{
	webYAML: "default/web",
	"\n  " + strings.ReplaceAll(webYAML, "\n", "\n  "):                                  "default/web",
	"---\n# empty\n---\nkind: Pod\n---\n" + webYAML + "---\n" + apiJSON:                 "default/web shop/api",
	apiJSON + "\n" + strings.Replace(apiJSON, "api", "cart", 1):                         "shop/api shop/cart",
	`{"kind": "List", "items": [null, ` + apiJSON + `]}`:                                "shop/api",
	`{"kind": "ServiceList", "items": [{` + apiJSON[len(`{"kind": "Service",`):] + `]}`: "shop/api",
	strings.ReplaceAll(webYAML+"---\n"+apiJSON, "\n", "\r\n"):                           "default/web shop/api",
	"\ufeff" + webYAML: "default/web",
	strings.Replace(webYAML, "LoadBalancer", "NodePort", 1):     "",
	strings.Replace(webYAML, "v1", "serving.knative.dev/v1", 1): "",
	"kind: Pod\nmetadata: {name: a, name: b}":                   "",

	strings.ReplaceAll("kind: Pod\n---\n"+webYAML, "\n", "\r"):                "end lines with LF or CRLF",
	"kind: Pod\n...\n" + webYAML:                                              "more text follows its end",
	strings.Replace(webYAML, "web", "Web", 1):                                 `"Web" is not a name`,
	"# nothing was rendered":                                                  "no Kubernetes object",
	webYAML + strings.Replace(webYAML, "web", "second", 1):                    "put --- between two objects",
	strings.Replace(webYAML, "kind: Service", "kind: service", 1):             `its kind is "service"`,
	strings.Replace(webYAML, "kind: Service\n", "", 1):                        `its kind is ""`,
	strings.Replace(webYAML, "v1", "core/v1", 1):                              `"core/v1" has no Service`,
	strings.Replace(webYAML, "LoadBalancer", "loadbalancer", 1):               `spec.type: "loadbalancer" is not`,
	"{{- if .Values.web }}\n" + webYAML + "{{- end }}":                        "pipe the output of helm template",
	strings.Replace(webYAML, "name: web", "annotations: {internal: true}", 1): "annotations of type string",
	strings.Replace(webYAML, "name: web", "namespace: shop", 1):               "no metadata.name",

	"```yaml\n" + webYAML + "```":                   "remove the ``` lines",
	"// The API\n" + apiJSON:                        "remove the // comments",
	strings.Replace(webYAML, " ", "\u00a0", 1):      "no-break space",
	strings.Replace(webYAML, "  name", "\tname", 1): "spaces, not tabs",

	webYAML + "  type: ClusterIP":                        `key "type" already defined`,
	webYAML + "---\n- a list":                            "document 2: it is not a Kubernetes object",
	webYAML + "\tbroken":                                 "document 1: ",
	webYAML + "  loadBalancerSourceRange: [127.0.0.0/8]": `unknown field "spec.loadBalancerSourceRange"`,
}

func read(text string) ([]Manifest, error) {
	found, errs := Options{Paths: []string{"-"}}.Read(strings.NewReader(text))
	return found, errors.Join(errs...)
}

func names(found []Manifest) string {
	return strings.Join(lists.Map(found, func(m Manifest) string { return Key(m.Service) }), " ")
}

func TestManifestsAreReadAsKubectlReadsThem(t *testing.T) {
	for text, want := range manifestCases {
		if found, err := read(text); err != nil && want != "" {
			assert.ErrorContains(t, err, want, text)
		} else {
			assert.NoError(t, err, text)
			assert.Equal(t, want, names(found), text)
		}
	}
}

func TestEveryFileAndFolderIsReadOnceAndABadOneHidesNoOther(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"app/web.yaml": webYAML, "app/inner/api.JSON": apiJSON, "app/bad.yml": "- a list", "app/README.md": "- a list",
		"app/.git/x.yaml": "- a list", "empty/notes.txt": "",
	} {
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)))
	}
	options := Options{
		Paths:     []string{"app", "app/web.yaml", "empty", "missing.yaml", "-"},
		Recursive: true,
		Namespace: "team",
	}
	found, errs := options.Read(strings.NewReader(strings.Replace(apiJSON, "api", "piped", 1)))
	assert.Equal(t, "shop/api team/web shop/piped", names(found))
	assert.Equal(t, []string{
		"empty: the folder has no .yaml, .yml or .json file",
		"app/bad.yml: document 1: it is not a Kubernetes object",
		"open missing.yaml: no such file or directory",
	}, lists.Map(errs, error.Error))

	found, _ = Options{Paths: []string{"app"}}.Read(nil)
	assert.Equal(t, "default/web", names(found))
}

func TestAManifestKeepsItsLiveNodePortsOrGetsStandInsThatNoServiceHas(t *testing.T) {
	found, err := read(
		webYAML + "---\n" + strings.NewReplacer("web", "other", ", nodePort: 30000", "").Replace(webYAML),
	)
	require.NoError(t, err)
	nodePorts := func(s Applied) []int32 {
		return []int32{s.Spec.Ports[0].NodePort, s.Spec.Ports[1].NodePort, s.Spec.HealthCheckNodePort}
	}
	applied := Apply(found, nil)
	assert.Equal(t, []int32{30001, 30000, 30002}, nodePorts(applied[0]))
	assert.Equal(t, []int32{30003, 30004, 30005}, nodePorts(applied[1]))
	assert.True(t, applied[0].StandIns)

	live := found[0].DeepCopy()
	live.UID, live.Spec.Ports[0].NodePort, live.Spec.HealthCheckNodePort = "live", 30002, 32000
	applied = Apply(found, []*v1.Service{live})
	assert.Equal(t, []int32{30002, 30000, 32000}, nodePorts(applied[0]))
	assert.Equal(t, []int32{30001, 30003, 30004}, nodePorts(applied[1]))
	assert.Equal(t, live.UID, applied[0].UID)
	assert.False(t, applied[0].StandIns)
}

func TestAnExportedUIDCountsOnlyWhereItMayStillBeTheServicesOwn(t *testing.T) {
	exported := strings.Replace(
		webYAML,
		"name: web",
		"name: web\n  uid: old",
		1,
	) + "status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}\n"
	found, err := read(exported + "---\n" + strings.Replace(exported, "web", "copy", 1))
	require.NoError(t, err)
	assertNew := func(a Applied, why string) {
		assert.NotEqualValues(t, "old", a.UID, why)
		assert.Empty(t, a.Status, why)
		assert.True(t, a.StandIns, why)
	}
	applied := Apply(found, nil)
	assert.EqualValues(t, "old", applied[0].UID, "the cluster is unknown")
	assertNew(applied[1], "a copy of another manifest")
	assertNew(Apply(found[1:], []*v1.Service{found[0].Service})[0], "a copy of a Service that exists")
	assertNew(Apply(found[:1], []*v1.Service{})[0], "a backup of a Service that is gone")
}

func FuzzManifestsGiveCompleteServicesOrAnError(f *testing.F) {
	for text := range manifestCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		found, _ := read(text)
		for _, service := range Apply(found, nil) {
			assert.Equal(t, v1.ServiceTypeLoadBalancer, service.Spec.Type)
			assert.NotContains(t, []string{service.Namespace, service.Name, string(service.UID)}, "")
		}
	})
}
