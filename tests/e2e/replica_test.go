package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// statusAt asks once for a page of the server that securePort's flags describe.
func (s *scene) statusAt(flags []string, path string) int {
	address := strings.TrimPrefix(flags[0], "--bind-address=") + ":" + strings.TrimPrefix(flags[1], "--secure-port=")
	client := &http.Client{
		Timeout:   patience,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	}
	resp, err := client.Get("https://" + address + path)
	s.must(err)
	s.must(resp.Body.Close())
	return resp.StatusCode
}

func TestAReplicaWithAWrongKeyIsAliveButNotReadyAndTheLeaseIsHandedOnWithoutIt(t *testing.T) {
	t.Parallel()
	s := newEndpointScene(t, testbed.Options{DeclareOnly: true})
	// A Lease that was not released would outlast the test's patience.
	elected := []string{"--leader-elect=true", "--leader-elect-lease-duration=1h", "--leader-elect-retry-period=200ms"}
	wrongKey := map[string]string{
		"OSC_SECRET_KEY": "mistyped",
		"OSC_CLUSTER_ID": s.Cluster.ID,
		"POD_NAME":       "ccm-wrong",
		"POD_NAMESPACE":  "kube-system",
	}

	wrongFlags, get := s.securePort()
	wrongFlags = wrongFlags[:2] // The default must leave /readyz open.
	wrong := s.start(testbed.Command{Args: slices.Concat(elected, wrongFlags), Env: wrongKey})
	require.Equal(t, "ok", get("/healthz"))
	require.Contains(t, s.awaitEvent("ccm-wrong", "CloudUnreachable")[0], "the API refuses the credentials")
	require.Equal(t, http.StatusServiceUnavailable, s.statusAt(wrongFlags, "/readyz"))
	require.Empty(t, s.leaseHolder())

	flags, get := s.securePort()
	leader := s.start(testbed.Command{Args: slices.Concat(elected, flags[:2])})
	require.Equal(t, "ok", get("/readyz"))
	s.until(
		"the controllers have started",
		func() bool { return strings.Contains(get("/healthz?verbose"), "[+]service-lb-controller ok") },
	)
	first := s.leaseHolder()
	require.NotEmpty(t, first)

	standby := s.start(testbed.Command{Args: elected})
	s.stopCleanly(leader)
	s.until("the standby leads", func() bool { return s.leaseHolder() != first && s.leaseHolder() != "" })
	s.stopCleanly(standby)
	require.Empty(t, s.leaseHolder())
	s.stopCleanly(wrong)
}

func TestTheOnlyReplicaRestartedWithAWrongKeyLeavesNoConditionSayingThatAllIsWell(t *testing.T) {
	t.Parallel()
	s := newEndpointScene(t, testbed.Options{Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}})
	s.joinPlanes(1)
	s.joinWorkers(1)
	endpoint := s.flags("--control-plane-lb=auto")
	ccm := s.start(testbed.Command{Args: endpoint})
	s.createService("web")
	s.awaitCondition("web", "LoadBalancerInSync", "InSync")
	s.awaitCondition("web", "LoadBalancerBackendsHealthy", "Healthy")
	ready := func(status metav1.ConditionStatus) func() bool {
		return func() bool { return s.EndpointCondition(s.ctx, "Ready").Status == status }
	}
	s.until("the endpoint is ready", ready(metav1.ConditionTrue))
	ccm.Kill()
	before := s.service("web").Status
	s.Cloud.ResetCalls()

	wrong := s.start(
		testbed.Command{Env: map[string]string{"OSC_SECRET_KEY": "mistyped"}, Args: slices.Concat(endpoint, []string{
			"--leader-elect=true",
			"--leader-elect-lease-duration=1s",
			"--leader-elect-renew-deadline=500ms",
			"--leader-elect-retry-period=100ms",
		})},
	)
	for _, kind := range []string{"LoadBalancerInSync", "LoadBalancerBackendsHealthy"} {
		condition := s.awaitCondition("web", kind, "CloudUnreachable")
		require.Equal(t, metav1.ConditionUnknown, condition.Status)
		require.Contains(t, condition.Message, "the API refuses the credentials")
	}
	s.until("the endpoint's state is unknown", ready(metav1.ConditionUnknown))
	after := s.service("web").Status
	require.Equal(t, before.LoadBalancer, after.LoadBalancer)
	require.Equal(
		t,
		meta.FindStatusCondition(before.Conditions, "LoadBalancerApplied"),
		meta.FindStatusCondition(after.Conditions, "LoadBalancerApplied"),
	)
	require.Empty(t, s.leaseHolder())
	s.stopCleanly(wrong)

	t.Log("With the right key again, the conditions return and the cloud needs no change.")
	s.start(testbed.Command{Args: endpoint})
	s.awaitCondition("web", "LoadBalancerInSync", "InSync")
	s.awaitCondition("web", "LoadBalancerBackendsHealthy", "Healthy")
	s.until("the endpoint is ready", ready(metav1.ConditionTrue))
	require.Empty(t, s.Cloud.Calls().Writes())
}

func TestASignalBetweenTwoWritesOfAPairLeavesTheListenerInPlace(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	s.joinWorkers(1)
	ccm := s.start(testbed.Command{Args: []string{"--leader-elect=true"}})
	s.createService("web")
	name := s.awaitLBU("web").Name

	heldLease := make(chan bool, 1)
	s.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
		if call.Action != "DeleteLoadBalancerListeners" {
			return nil
		}
		defer func() { heldLease <- s.leaseHolder() != "" }()
		return errors.Join(syscall.Kill(ccm.PID(), syscall.SIGTERM), testbed.Await(s.ctx, patience, func() error {
			if !strings.Contains(ccm.Logs(), "Stopping, once") {
				return errors.New("the signal has not arrived")
			}
			return nil
		}))
	}})
	nodePort := s.service("web").Spec.Ports[0].NodePort ^ 1
	s.editService("web", func(service *corev1.Service) { service.Spec.Ports[0].NodePort = nodePort })
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	result, err := ccm.Wait(ctx)
	s.must(err)

	require.Zero(t, result.ExitCode)
	require.True(t, <-heldLease)
	require.Empty(t, s.leaseHolder())
	lbu, _ := s.Cloud.LoadBalancer(name)
	require.Len(t, lbu.Listeners, 1)
	require.EqualValues(t, nodePort, lbu.Listeners[0].BackendPort)
}

func TestPreflightTellsAWrongKeyWithoutKubernetes(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	args := []string{"--preflight", "--kubeconfig=nowhere"}
	result, err := s.Run(s.ctx, testbed.Command{Args: args})
	s.must(err)
	require.Zero(t, result.ExitCode, result.Stderr)

	result, err = s.Run(s.ctx, testbed.Command{Args: args, Env: map[string]string{"OSC_SECRET_KEY": "mistyped"}})
	s.must(err)
	require.Equal(t, 1, result.ExitCode)
	require.Regexp(
		t,
		"^osc-ccm: a replica with these settings would not become ready: .*refuses the credentials.*\n$",
		result.Stderr,
	)
	require.Empty(t, s.Cloud.Calls().Writes())
}

func TestPreflightRefusesWhatWouldStopAReplicaAndNothingElse(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	inNet := "--cluster-cidr=" + s.Cluster.Zones[0].Public.Range.String()
	for flags, says := range map[string]string{
		"--cluster-cidr=127.3.0.0/99": "is not a range",
		"--cluster-cidr=fd00::/48":    "has no IPv4 range",
		"--controllers=typo":          `"typo" is not in the list of known controllers`,
		inNet:                         "overlaps",
		"--logging-format=jsno":       "Unsupported log format",
		"--leader-elect=true --leader-elect-lease-duration=10s": "leaseDuration must be greater than renewDeadline",

		"--cluster-cidr=127.3.0.0/16":               "",
		"--leader-elect=true --logging-format=json": "",
		inNet + " --configure-cloud-routes=false":   "",
		inNet + " --controllers=*,-route":           "",
	} {
		result, err := s.Run(s.ctx, testbed.Command{Args: strings.Fields("--preflight --kubeconfig=nowhere " + flags)})
		s.must(err)
		assert.Equal(t, says == "", result.ExitCode == 0, "%s: %s", flags, result.Stderr)
		assert.Contains(t, result.Stderr, says, flags)
	}
}

func TestTheEndpointsServiceSaysUnknownAfterTheLastLeaderAndBelongsToTheServiceAccount(t *testing.T) {
	t.Parallel()
	s := newEndpointScene(t, testbed.Options{Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}})
	s.joinPlanes(1)
	ccm := s.start(testbed.Command{Args: s.flags("--control-plane-lb=auto")})
	services := s.Client.CoreV1().Services(metav1.NamespaceSystem)
	s.until("the endpoint is ready, and has an owner", func() bool {
		service, err := services.Get(s.ctx, "kube-api-endpoint", metav1.GetOptions{})
		return err == nil && meta.IsStatusConditionTrue(service.Status.Conditions, "Ready") &&
			len(service.OwnerReferences) > 0
	})

	s.stopCleanly(ccm)
	service, err := services.Get(s.ctx, "kube-api-endpoint", metav1.GetOptions{})
	s.must(err)
	require.NotEmpty(t, service.Status.Conditions)
	for _, condition := range service.Status.Conditions {
		require.Equal(t, metav1.ConditionUnknown, condition.Status, condition.Type)
	}
	require.NotContains(t, service.Annotations["osc-ccm/conditions"], "True")
	require.NotEmpty(t, service.Annotations["osc-ccm/address"])
	accounts := s.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem)
	account, err := accounts.Get(s.ctx, chartAccount, metav1.GetOptions{})
	s.must(err)
	require.Equal(
		t,
		[]metav1.OwnerReference{{APIVersion: "v1", Kind: "ServiceAccount", Name: chartAccount, UID: account.UID}},
		service.OwnerReferences,
	)
}

func TestTheServiceControllerAloneLeadsOnItsOwnLeaseAndTouchesNothingElse(t *testing.T) {
	t.Parallel()
	s := newEndpointScene(
		t,
		testbed.Options{DeclareOnly: true, Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}},
	)
	s.joinPlanes(1)
	s.join(
		testbed.NodeSpec{
			Name:         "unmatched",
			NoProviderID: true,
			Edit:         func(node *corev1.Node) { node.Spec.PodCIDRs = []string{s.Cloud.Ranges().PodRange(1).String()} },
		},
	)
	s.Cloud.EditLoadBalancer(s.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Backends = nil })
	canary := s.start(
		testbed.Command{
			Args: s.flags("--controllers=service", "--leader-elect=true",
				"--leader-elect-resource-name="+canaryAccount,
				"--kubeconfig="+s.kubeconfigOf(canaryAccount, "canary=true"),
				"--control-plane-lb=auto", "--cluster-cidr="+s.Cloud.Ranges().Pods.String()),
		},
	)
	s.until("several sweeps have passed", func() bool { return len(s.Cloud.Calls().Of("ReadLoadBalancers")) >= 5 })
	s.stopCleanly(canary)

	require.Empty(t, s.Cloud.Calls().Writes())
	nodes, err := s.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
	s.must(err)
	for _, node := range nodes.Items {
		require.False(t, isInitialized(&node), node.Name)
		require.False(
			t,
			slices.ContainsFunc(
				node.Status.Conditions,
				func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeNetworkUnavailable },
			),
		)
	}
	require.Zero(t, s.EndpointCondition(s.ctx, "Ready"))
	leases, err := s.Client.CoordinationV1().
		Leases(metav1.NamespaceSystem).
		List(s.ctx, metav1.ListOptions{LabelSelector: "!apiserver.kubernetes.io/identity"})
	s.must(err)
	require.Len(t, leases.Items, 1)
	require.Equal(t, canaryAccount, leases.Items[0].Name)
}

func TestALeaderMigrationStartsTheControllersOfBothLeases(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{})
	ccm := s.start(
		testbed.Command{
			Args: []string{"--leader-elect=true", "--leader-elect-retry-period=200ms", "--enable-leader-migration"},
		},
	)
	// By default, this controller is under the migration's Lease, and the others are under the main one.
	s.awaitLog(ccm, `Started "cloud-node-lifecycle-controller"`)
	nodes := s.joinWorkers(1)
	s.createService("web")
	s.awaitReach(s.awaitLBU("web").Name, nodes...)
}

func TestALeaderOnACordonedControlPlaneUnlinksItAndHandsOver(t *testing.T) {
	t.Parallel()
	s := newEndpointScene(t, testbed.Options{Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}})
	s.joinPlanes(3)
	flags := s.flags("--leader-elect=true", "--control-plane-health-check=readyz")
	leader := s.start(testbed.Command{Args: flags, VM: s.planes[0].VM.ID})
	s.awaitBackends(s.planes...)
	s.until("the LBU checks /readyz", func() bool { return s.kubeAPI().Check.Path == "/readyz" })
	s.start(testbed.Command{Args: flags, Env: map[string]string{"NODE_NAME": s.planes[1].Name}})

	s.must(s.Cordon(s.ctx, s.planes[0]))
	result, err := leader.Wait(s.ctx)
	require.NoError(t, err)
	require.Zero(t, result.ExitCode)
	require.NotContains(t, s.kubeAPI().BackendIDs(), s.planes[0].VM.ID)

	s.must(s.UpdateNode(s.ctx, s.planes[0], func(node *corev1.Node) { node.Spec.Unschedulable = false }))
	s.awaitBackends(s.planes...)
}
