package testbed_test

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

const patience, poll = 30 * time.Second, 10 * time.Millisecond

// The subtests share one bed, since an API server takes seconds to start.
func TestBed(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a Kubernetes API server")
	}
	standIn, err := filepath.Abs("testdata/stand-in.sh")
	require.NoError(t, err)
	t.Setenv("OSC_CCM_BINARY", standIn)
	t.Setenv("OSC_PROFILE", "the-developer's-own")

	bed, err := testbed.Start(
		t.Context(),
		testbed.Options{Cluster: simulator.ClusterSpec{Subregions: 2, KubeAPI: simulator.PublicKubeAPI}},
	)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, bed.Close()) })
	nodes, err := bed.JoinWorkers(t.Context(), 2)
	require.NoError(t, err)
	s := suite{bed, nodes}

	t.Run("every node serves every Service", s.testPages)
	t.Run("only nodes with endpoints serve a Local Service", s.testLocalPolicy)
	t.Run("a page reports TLS and the PROXY header", s.testTLSAndProxy)
	t.Run("a node goes down and comes back", s.testLifecycle)
	t.Run("traffic counts failures", s.testTraffic)
	t.Run("a control plane has an API server", s.testAPIServer)
	t.Run("a ServiceAccount is held to RBAC", s.testServiceAccount)
	t.Run("the controller gets a clean environment", s.testEnvironment)
	t.Run("a process is stopped or killed", s.testSignals)
}

type suite struct {
	*testbed.Bed
	nodes []testbed.Node
}

// expose creates a Service and does the cloud controller's work for it.
func (s suite) expose(
	t *testing.T,
	name string,
	policy corev1.ServiceExternalTrafficPolicy,
) (*corev1.Service, testbed.Request) {
	service, err := s.Client.CoreV1().Services("default").Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Type:                  corev1.ServiceTypeLoadBalancer,
			ExternalTrafficPolicy: policy,
			Ports:                 []corev1.ServicePort{{Port: 80}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	group := s.Cloud.AddGroup(
		simulator.Group{
			NetID:   s.Cluster.NetID,
			Inbound: simulator.Allow(simulator.TCP, 80, 80, s.Cloud.Ranges().ClientRange(0)),
		},
	)
	lb := simulator.LoadBalancer{
		Name: name, SubnetID: s.Cluster.Zones[0].Public.ID, GroupIDs: []string{group.ID},
		Listeners: []simulator.Listener{simulator.TCPListener(80, int(service.Spec.Ports[0].NodePort))},
		Backends:  simulator.UpBackends(s.nodes[0].VM.ID, s.nodes[1].VM.ID),
	}
	if port := service.Spec.HealthCheckNodePort; port != 0 {
		lb.Check = simulator.HealthCheck{Protocol: "HTTP", Port: int(port), Path: "/healthz"}
	}
	req := testbed.Request{Host: s.Cloud.AddLoadBalancer(lb).DNSName, Port: 80}
	s.awaitServing(t, req, s.nodes...)
	return service, req
}

func (s suite) awaitServing(t *testing.T, req testbed.Request, nodes ...testbed.Node) {
	t.Helper()
	var want []string
	for _, node := range nodes {
		want = append(want, node.Name)
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		got, err := s.NodesServing(t.Context(), req)
		require.NoError(c, err)
		assert.ElementsMatch(c, want, got)
	}, patience, poll)
}

func (s suite) testPages(t *testing.T) {
	service, req := s.expose(t, "pages", "")
	stranger := req
	stranger.From = s.Cloud.Ranges().Client(1)
	_, err := s.Fetch(t.Context(), stranger)
	require.ErrorContains(t, err, string(simulator.HopLoadBalancerGroups))

	require.NoError(t, s.Client.CoreV1().Services("default").Delete(t.Context(), service.Name, metav1.DeleteOptions{}))
	require.Eventually(t, func() bool {
		_, err := s.Fetch(t.Context(), req)
		return err != nil
	}, patience, poll)
}

func (s suite) testLocalPolicy(t *testing.T) {
	service, req := s.expose(t, "local", corev1.ServiceExternalTrafficPolicyLocal)
	for i, node := range s.nodes {
		require.NoError(t, s.SetEndpoints(t.Context(), service, node))
		s.awaitServing(t, req, node)

		_, err := s.Fetch(
			t.Context(),
			testbed.Request{Host: s.nodes[1-i].VM.IP().String(), Port: int(service.Spec.HealthCheckNodePort)},
		)
		require.ErrorContains(t, err, "503")
		slice, err := s.Client.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "local", metav1.GetOptions{})
		require.NoError(t, err)
		require.Len(t, slice.Endpoints, 1)
		assert.Equal(t, node.Name, *slice.Endpoints[0].NodeName)
	}
}

func (s suite) testTLSAndProxy(t *testing.T) {
	const orn = "orn:ows:idauth::123456789012:server-certificate/web"
	_, req := s.expose(t, "tls", "")
	s.Cloud.EditLoadBalancer("tls", func(lb *simulator.LoadBalancer) {
		l := &lb.Listeners[0]
		l.Protocol, l.BackendProtocol, l.CertificateID = "SSL", "SSL", orn
		lb.Policies["proxy"], lb.BackendPolicies[l.BackendPort] = true, []string{"proxy"}
	})
	req.TLS = true
	page, err := s.Fetch(t.Context(), req)
	require.NoError(t, err)
	assert.Equal(t, orn, page.Certificate)
	assert.True(t, page.BackendTLS)
	assert.Contains(t, page.ProxyHeader, "PROXY TCP4 "+s.Cloud.Ranges().Client(0).String())
}

func (s suite) testLifecycle(t *testing.T) {
	_, req := s.expose(t, "lifecycle", "")
	node := s.nodes[0]
	status := func() corev1.NodeStatus {
		object, err := s.Client.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		require.NoError(t, err)
		require.Len(t, object.Spec.Taints, 1)
		return object.Status
	}
	for _, takeDown := range []func(context.Context, testbed.Node) error{s.Halt, s.Stop} {
		before := status()
		require.NoError(t, takeDown(t.Context(), node))
		assert.Equal(t, corev1.ConditionUnknown, status().Conditions[0].Status)
		s.awaitServing(t, req, s.nodes[1])

		require.NoError(t, s.Boot(t.Context(), node))
		assert.Equal(t, corev1.ConditionTrue, status().Conditions[0].Status)
		assert.NotEqual(t, before.NodeInfo.BootID, status().NodeInfo.BootID)
		s.awaitServing(t, req, s.nodes...)
	}
}

func (s suite) testTraffic(t *testing.T) {
	_, req := s.expose(t, "traffic", "")
	traffic := s.StartTraffic(t.Context(), req)
	require.Eventually(t, func() bool { return len(traffic.Report().ByNode) == 2 }, patience, poll)
	assert.Empty(t, traffic.Report().Failures)

	s.Cloud.DeleteLoadBalancer("traffic")
	require.Eventually(t, func() bool { return len(traffic.Report().Failures) > 0 }, patience, poll)
	assert.Positive(t, traffic.Stop().LongestGap)
}

func (s suite) testAPIServer(t *testing.T) {
	node, err := s.Register(t.Context(), s.Host, testbed.NodeSpec{ControlPlane: true})
	require.NoError(t, err)
	s.Cloud.EditLoadBalancer(
		s.Cluster.KubeAPI,
		func(lb *simulator.LoadBalancer) { lb.Backends = simulator.UpBackends(node.VM.ID) },
	)
	lb, _ := s.Cloud.LoadBalancer(s.Cluster.KubeAPI)
	req := testbed.Request{
		Host:       lb.DNSName,
		Port:       simulator.KubeAPIPort,
		From:       s.nodes[0].VM.IP(),
		TLS:        true,
		ServerName: testbed.APIServerName,
	}
	s.awaitServing(t, req, node)

	for state, status := range map[testbed.APIServerState]string{testbed.APIServerNotReady: "500", testbed.APIServerNeedsToken: "401"} {
		s.SetAPIServer(node.VM.ID, state)
		_, err = s.Fetch(t.Context(), req)
		require.ErrorContains(t, err, "answered "+status)
	}

	require.NoError(t, s.Remove(t.Context(), node))
	_, err = s.Fetch(t.Context(), testbed.Request{Host: node.VM.IP().String(), Port: simulator.KubeAPIPort})
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func (s suite) testServiceAccount(t *testing.T) {
	path, err := s.ServiceAccountKubeconfig(t.Context(), "kube-system", "nobody")
	require.NoError(t, err)
	config, err := clientcmd.BuildConfigFromFlags("", path)
	require.NoError(t, err)
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	assert.True(t, apierrors.IsForbidden(err), err)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		forbidden, err := s.Forbidden()
		require.NoError(t, err)
		assert.Equal(t, []string{"system:serviceaccount:kube-system:nobody: list /api/v1/nodes"}, forbidden)
	}, patience, poll)
}

func (s suite) testEnvironment(t *testing.T) {
	ccm, err := s.StartCCM(testbed.Command{
		Args: []string{"--drift-period=5s"}, Omit: []string{"--oapi-rate-limit"},
		Env: map[string]string{"OSC_SECRET_KEY": ""}, Files: map[string]string{".osc/config.json": "the profile"},
		VM: s.nodes[0].VM.ID,
	})
	require.NoError(t, err)
	result, err := ccm.Wait(t.Context())
	require.NoError(t, err)

	assert.Equal(t, 3, result.ExitCode)
	assert.Subset(t, strings.Split(result.Stdout, "\n"), []string{
		"--drift-period=5s", "--kubeconfig=" + s.Kubeconfig, "the profile",
		"OSC_ENDPOINT_METADATA=" + s.Cloud.Endpoints().Metadata(s.nodes[0].VM.ID),
	})
	assert.NotRegexp(t, "--drift-period=1s|--oapi-rate-limit|OSC_SECRET_KEY|OSC_PROFILE", result.Stdout)

	_, err = s.Run(t.Context(), testbed.Command{Env: map[string]string{"OSC_ENDPOINT_API": ""}})
	require.ErrorContains(t, err, "loopback")
}

func (s suite) testSignals(t *testing.T) {
	start := func() *testbed.Process {
		p, err := s.StartCommand(testbed.Command{Args: []string{"serve"}})
		require.NoError(t, err)
		require.Eventually(t, func() bool { return strings.Contains(p.Logs(), "serving") }, patience, poll)
		return p
	}
	stopped, err := start().Stop(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 0, stopped.ExitCode)

	p := start()
	p.Kill()
	killed, err := p.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, -1, killed.ExitCode)
}

func TestATetheredProgramDiesWithItsParent(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts other programs")
	}
	root, err := testbed.ModuleRoot()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "real"), 0o700))
	require.NoError(t, os.Symlink(filepath.Join(root, "hack", "tether.sh"), filepath.Join(dir, "child")))
	require.NoError(
		t,
		os.Symlink(
			filepath.Join(root, "tests", "testbed", "testdata", "stand-in.sh"),
			filepath.Join(dir, "real", "child"),
		),
	)

	// The child holds the pipe open for as long as it lives.
	logs, writer, err := os.Pipe()
	require.NoError(t, err)
	defer logs.Close()
	require.NoError(t, logs.SetDeadline(time.Now().Add(patience)))
	parent := exec.Command("sh", "-c", `"$0" serve & wait`, filepath.Join(dir, "child"))
	parent.Stderr = writer
	require.NoError(t, parent.Start())
	require.NoError(t, writer.Close())
	_, err = logs.Read(make([]byte, 1))
	require.NoError(t, err)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	_, err = io.ReadAll(logs)
	require.NoError(t, err)
}
