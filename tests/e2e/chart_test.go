package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

const (
	chartDir       = "../../deploy/helm"
	chartDaemonSet = "osc-cloud-controller-manager"
)

func TestTheChartsPodDoesEveryJobWithNoRequestForbidden(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{
		Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI},
		Cloud:   simulator.Options{Quotas: simulator.Quotas{LoadBalancers: 20}},
	})
	local, ranges := s.serveLocalAPI(), s.Cloud.Ranges()
	s.putKeys(v1Layout, s.Cloud.Credentials())
	s.mustRun(
		"helm",
		slices.Concat([]string{
			"install",
			"osc-ccm",
			chartDir,
			"--set=labeler.enabled=true,controlPlane.loadBalancer=auto",
			"--set=grafanaDashboard.enabled=true,tlsSecretNamespaces={default}",
			"--set=clusterCIDR=" + ranges.Pods.String(),
			"--set-literal=extraNodeLabels.zone={{ .SubRegion }}",
		}, s.bedValues(local))...)
	ccm := s.preparePod(chartDaemonSet)
	ccm.start()
	ccm.awaitProbe(ccm.spec.Containers[0].ReadinessProbe)

	t.Log("It leads, initialises Nodes and routes their pods.")
	host, err := s.Register(s.ctx, s.Host, testbed.NodeSpec{ControlPlane: true})
	s.must(err)
	var workers []testbed.Node
	var pods []simulator.Pod
	for i := range 2 {
		worker := s.join(
			testbed.NodeSpec{Edit: func(node *corev1.Node) { node.Spec.PodCIDR = ranges.PodRange(i).String() }},
		)
		workers, pods = append(
			workers,
			worker,
		), append(
			pods,
			simulator.Pod{VMID: worker.VM.ID, IP: ranges.PodRange(i).Addr().Next()},
		)
	}
	s.awaitNodeObject(workers[0], func(node *corev1.Node) bool {
		return len(node.Spec.Taints) == 0 && node.Labels["zone"] == workers[0].VM.Subregion &&
			slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionFalse
			})
	})
	s.await(func() error { return errorUnless(s.Cloud.PodToPod(pods[0], pods[1], simulator.TCP, 8080)) })
	assert.NotEmpty(t, s.leaseHolder())

	t.Log("It repairs the kube-api endpoint, and says so on its Service.")
	s.await(func() error {
		return errorUnless(s.Cloud.VMToLoadBalancer(workers[0].VM.ID, s.Cluster.KubeAPI, simulator.KubeAPIPort).Verdict)
	})
	assert.Contains(t, s.awaitEvent("kube-api-endpoint", "Repaired")[0], host.VM.ID)
	s.await(func() error {
		service, err := s.Client.CoreV1().
			Services(metav1.NamespaceSystem).
			Get(s.ctx, "kube-api-endpoint", metav1.GetOptions{})
		if err == nil && len(service.Status.Conditions) == 0 {
			err = errors.New("the endpoint has no conditions")
		}
		return err
	})

	t.Log("It serves a Service, and reads its endpoints before it links a stuck backend afresh.")
	service := s.createService("web", func(service *corev1.Service) {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		service.Annotations = map[string]string{
			"service.beta.kubernetes.io/osc-load-balancer-healthcheck-interval": "5",
		}
	})
	s.must(s.SetEndpoints(s.ctx, service, workers...))
	web := testbed.Request{Host: s.awaitLBU("web").DNSName, Port: 80}
	s.awaitPages(web, workers...)
	s.Cloud.Configure(func(o *simulator.Options) { o.Behavior.StoppedBackend = simulator.BackendStuck })
	s.must(s.Reboot(s.ctx, workers[0]))
	s.awaitPages(web, workers...)

	t.Log("It reads a certificate from a Secret, in a namespace that the chart lists.")
	s.issue("web-tls", testcerts.Options{})
	s.mustRun("kubectl", "apply", "--namespace=default", "--filename=../../deploy/examples/tls-secret.yaml")
	s.awaitLBU("tls-secret")

	t.Log("It taints a stopped node, and deletes a terminated one.")
	s.must(s.Stop(s.ctx, workers[1]))
	s.awaitNodeObject(workers[1], func(node *corev1.Node) bool { return len(node.Spec.Taints) > 0 })
	s.must(s.Terminate(s.ctx, workers[1]))
	s.awaitNodeGone(workers[1])

	t.Log("It shows the metrics of the alerts and the dashboard to a scraper, and to nobody else.")
	s.mustRun("kubectl", "create", "serviceaccount", "scraper")
	s.mustRun(
		"kubectl",
		"create",
		"clusterrolebinding",
		"scraper",
		"--clusterrole=system:monitoring",
		"--serviceaccount=kube-system:scraper",
	)
	scraper := s.tokenOf("scraper")
	s.awaitDashboard(func() (string, error) { return ccm.get("/metrics", scraper) })
	metrics, err := ccm.get("/metrics", scraper)
	s.must(err)
	rules, err := os.ReadFile(chartDir + "/files/alerts.yaml")
	s.must(err)
	for _, gauge := range regexp.MustCompile(`(?:max|min)(?: by \([\w, ]+\) )?\((\w+)\)`).FindAllStringSubmatch(string(rules), -1) {
		assert.Contains(t, metrics, "\n"+gauge[1])
	}
	_, err = ccm.get("/metrics", "")
	assert.ErrorContains(t, err, "403")

	t.Log("The labeler's account may label a Node.")
	labeler := s.preparePod("osc-ccm-labeler")
	kubeconfig, err := s.ServiceAccountKubeconfig(s.ctx, metav1.NamespaceSystem, labeler.spec.ServiceAccountName)
	s.must(err)
	_, err = s.StartCommand(testbed.Command{
		Args: append(
			labeler.spec.Containers[0].Args,
			"--kubeconfig="+kubeconfig,
		),
		Env: map[string]string{"NODE_NAME": host.Name},
	})
	s.must(err)
	s.awaitNodeObject(host, hasLabel("topology.outscale.com/server", host.VM.PlacementServer()))

	s.rotateKeysUnder(ccm, v1Layout, "web")
	s.requireNoRightToTheKeys(chartAccount)
}

func TestTheChartUpgradesAReleaseOfOutscalesChartInPlace(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{})
	local := s.serveLocalAPI()
	s.putKeys(v0Layout, s.Cloud.Credentials())
	// Such releases were made by Helm 3, which applies on the client.
	s.mustRun("helm", "install", "k8s-osc-ccm", "testdata/original-chart", "--server-side=false",
		"--set=oscSecretFormat=v0,replicaCount=1,extraLoadBalancerTags.team=web")
	before := s.mustRun("kubectl", "get", "daemonset", chartDaemonSet, "--output=jsonpath={.metadata.uid}")

	upgrade := slices.Concat(
		[]string{"upgrade", "k8s-osc-ccm", chartDir, "--set=image.repository=example.com/osc-ccm,image.tag=v1"},
		s.bedValues(local),
	)
	refusal, err := s.runTool("helm", "upgrade", "k8s-osc-ccm", chartDir, "--reuse-values")
	require.Error(t, err)
	assert.Contains(t, refusal, "upgrade with --reset-then-reuse-values")
	s.mustRun("helm", append(upgrade, "--reset-then-reuse-values")...)

	assert.Equal(
		t,
		before,
		s.mustRun("kubectl", "get", "daemonset", chartDaemonSet, "--output=jsonpath={.metadata.uid}"),
	)
	ccm := s.preparePod(chartDaemonSet)
	assert.Equal(t, "example.com/osc-ccm:v1", ccm.spec.Containers[0].Image)
	ccm.start()
	workers := s.joinWorkers(1)
	s.createService("web")
	lbu := s.awaitLBU("web")
	assert.Equal(t, "web", lbu.Tags["team"])
	s.awaitPages(testbed.Request{Host: lbu.DNSName, Port: 80}, workers...)

	s.rotateKeysUnder(ccm, v0Layout, "web")
	s.requireNoRightToTheKeys(chartAccount)

	// The rollback takes the rights of this pod away.
	ccm.Kill()
	s.mustRun("helm", "rollback", "k8s-osc-ccm")
	assert.Equal(t, "outscale/cloud-provider-osc:v1.34.0", s.preparePod(chartDaemonSet).spec.Containers[0].Image)

	t.Log("The plain manifest applies over the same objects, and the API server accepts guard's pod.")
	s.mustRun(
		"kubectl",
		"apply",
		"--dry-run=server",
		"--filename=../../deploy/osc-ccm.yaml",
		"--filename=../../deploy/guard/static-pod.yaml",
	)
}

// bedValues point the chart at the bed, on ports that are free, and make it quick.
func (s *scene) bedValues(local *localAPIServer) []string {
	endpoints := s.Cloud.Endpoints()
	return []string{
		fmt.Sprintf("--set=apiServer.port=%d,securePort=%d", local.port, s.freeAddress().Port()),
		fmt.Sprintf("--set=customEndpoint=%s,customEndpointLbu=%s,drift.period=1s", endpoints.API, endpoints.LBU),
		"--set=extraArgs={--bind-address=" + s.servingIP() + ",--oapi-rate-limit=200,--node-monitor-period=500ms,--control-plane-port=6443}",
	}
}

// secretLayout names the Secret's entries.
type secretLayout struct{ accessKey, secretKey string }

var (
	v0Layout = secretLayout{accessKey: "key_id", secretKey: "access_key"}
	v1Layout = secretLayout{accessKey: "access_key", secretKey: "secret_key"}
)

func (s *scene) putKeys(layout secretLayout, keys simulator.Credentials) {
	secrets := s.Client.CoreV1().Secrets(metav1.NamespaceSystem)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "osc-secret"},
		StringData: map[string]string{layout.accessKey: keys.AccessKey, layout.secretKey: keys.SecretKey},
	}
	_, err := secrets.Update(s.ctx, secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = secrets.Create(s.ctx, secret, metav1.CreateOptions{})
	}
	s.must(err)
}

// rotateKeysUnder replaces the keys under a running pod, which nothing here would restart, and has it delete a Service.
func (s *scene) rotateKeysUnder(ccm *pod, layout secretLayout, service string) {
	old, next := s.Cloud.Credentials(), s.Cloud.AddKey()
	s.putKeys(layout, next)
	ccm.syncVolumes()
	s.await(func() error {
		if len(s.Cloud.Calls().Where(func(c simulator.Call) bool { return c.AccessKey == next.AccessKey })) == 0 {
			return errors.New("no call has used the new key")
		}
		return nil
	})
	s.Cloud.RevokeKey(old.AccessKey)
	s.deleteService(service)
	assert.NotContains(s.t, ccm.Logs(), next.SecretKey)
}

func (s *scene) requireNoRightToTheKeys(account string) {
	answer, _ := s.runTool("kubectl", "auth", "can-i", "get", "secret/osc-secret",
		"--as=system:serviceaccount:"+metav1.NamespaceSystem+":"+account)
	require.Equal(s.t, "no", answer)
}

func errorUnless(verdict simulator.Verdict) error {
	if verdict.OK() {
		return nil
	}
	return errors.New(verdict.String())
}

// runTool runs helm or kubectl as the administrator, in kube-system unless the arguments say otherwise.
func (s *scene) runTool(name string, args ...string) (string, error) {
	path, err := testbed.Tool(name)
	s.must(err)
	cmd := exec.CommandContext(s.ctx, path, append([]string{"--namespace=kube-system"}, args...)...)
	cmd.Env = []string{"HOME=" + s.Dir, "KUBECONFIG=" + s.Kubeconfig}
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (s *scene) mustRun(name string, args ...string) string {
	s.t.Helper()
	output, err := s.runTool(name, args...)
	require.NoError(s.t, err, output)
	return output
}
