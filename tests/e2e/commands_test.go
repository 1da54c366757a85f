package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// offlineCommand prepares a command that needs neither keys nor a cluster, in an empty home.
func offlineCommand(ctx context.Context, t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	binary, err := testbed.Binary()
	require.NoError(t, err)
	cmd, home := exec.CommandContext(ctx, binary, args...), t.TempDir()
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}
	unexpected := httptest.NewServer(
		http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%q called %s", args, r.URL) }),
	)
	t.Cleanup(unexpected.Close)
	for _, api := range []string{"API", "LBU", "METADATA"} {
		cmd.Env = append(cmd.Env, "OSC_ENDPOINT_"+api+"="+unexpected.URL)
	}
	return cmd
}

func runOffline(t *testing.T, stdin string, args ...string) testbed.Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := offlineCommand(t.Context(), t, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, err)
	return testbed.Result{ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

func manifestOf(name, suffix, value string) string {
	return fmt.Sprintf(
		"---\napiVersion: v1\nkind: Service\nmetadata: {name: %s, annotations: "+
			"{service.beta.kubernetes.io/osc-load-balancer-%s: %q}}\n"+
			"spec: {type: LoadBalancer, ports: [{port: 80}]}\n",
		name,
		suffix,
		value,
	)
}

func TestValidateTellsCleanFromFaultyFromUnchecked(t *testing.T) {
	t.Parallel()
	named, typo := manifestOf("web", "name", "shop"), manifestOf("web", "healthcheck-intreval", "10")
	for _, c := range []struct {
		stdin, args string
		code        int
		says        string
	}{
		{named, "-f ../../deploy/examples -f - --tls-secret-namespaces=default", 0, "Service default/web in " +
			"standard input: ok"},
		{"kind: ConfigMap", "--strict -f -", 0, "LoadBalancer Services: 0"},
		{typo, "-f -", 0, "did you mean"},
		{typo, "-f - --strict", 1, "did you mean"},
		{manifestOf("web", "intrenal", "true"), "-f -", 1, "has a misspelt key"},
		{named + named, "-f -", 0, "defines this Service again"},
		{manifestOf("web", "internal", "maybe"), "-f - -o json", 1, `"problems": [`},
		{named + manifestOf("rival", "name", "shop"), "-f -", 1, "default/web"},
		{manifestOf("a", "share", "edge") + manifestOf("b", "share", "edge"), "-f -", 1, "port 80"},
		{strings.ReplaceAll(named+manifestOf("rival", "name", "other"), "80", "80, nodePort: 30080"), "-f -", 1, "default/web asks for node port 30080"},
		{named, "-f - --trusted-namespaces=infra", 1, "--trusted-namespaces"},
		{named, "-f - --trusted-namespaces=infra -n infra", 0, "infra/web"},
		{named, "-f - --load-balancer-class=example.com/canary --classless-services=false", 0, "skipped"},
		{named, "-f - --classless-services=false", 2, "--load-balancer-class"},
		{named, "-f - -f missing.yaml", 2, "missing.yaml"},
		{"", "-f -", 2, "no Kubernetes object"},
		{"", "", 2, "pass -f"},
	} {
		result := runOffline(t, c.stdin, strings.Fields("validate "+c.args)...)
		assert.Equal(t, c.code, result.ExitCode, "%s: %v", c.args, result)
		assert.Contains(t, result.Stdout+result.Stderr, c.says, c.args)
	}
}

func TestAMistakeOnTheCommandLineGetsOneLineAndEachHelpAnExample(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]testbed.Result{
		"docter":               {ExitCode: 1, Stderr: `unknown command "docter"; did you mean doctor?`},
		"statsu -n shop":       {ExitCode: 1, Stderr: `unknown command "statsu"; did you mean status?`},
		"--drift-perod=1s":     {ExitCode: 1, Stderr: "unknown flag: --drift-perod; did you mean --drift-period?"},
		"plan -x":              {ExitCode: 1, Stderr: "unknown shorthand flag: 'x' in -x; see osc-ccm plan --help"},
		"plan shop/web":        {ExitCode: 1, Stderr: `unexpected argument "shop/web"; name a file with -f`},
		"doctor --contxt=prod": {ExitCode: 2, Stderr: "unknown flag: --contxt; did you mean --context?"},
	} {
		want.Stderr = "osc-ccm: " + want.Stderr + "\n"
		assert.Equal(t, want, runOffline(t, "", strings.Fields(args)...))
	}
	commands := []string{
		"",
		"status",
		"doctor",
		"history",
		"plan",
		"validate",
		"cleanup",
		"guard",
		"labeler",
		"drain-hold",
		"completion",
	}
	for _, command := range commands {
		assert.Contains(t, runOffline(t, "", strings.Fields(command+" --help")...).Stdout, "Examples:", command)
	}
	assert.Contains(t, runOffline(t, "", "completion", "bash").Stdout, "__start_osc-ccm")
	assert.Contains(t, runOffline(t, "", "__complete", "va").Stdout, "validate")
}

// otherContexts adds two contexts to the bed's kubeconfig: "management", whose one Node is another cluster's, and
// "gone". It returns a function that writes that file with a current context.
func (s *scene) otherContexts() (withCurrent func(string) string) {
	vm := s.Cloud.AddVM(s.Cloud.BuildCluster(simulator.ClusterSpec{Name: "management"}).Worker(0))
	management := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var list corev1.NodeList
		if strings.HasSuffix(r.URL.Path, "/nodes") {
			list.Items = []corev1.Node{
				{ObjectMeta: metav1.ObjectMeta{Name: "manager"}, Spec: corev1.NodeSpec{ProviderID: vm.ProviderID()}},
			}
		}
		w.Header().Set("Content-Type", "application/json")
		assert.NoError(s.t, json.NewEncoder(w).Encode(list))
	}))
	gone := httptest.NewServer(http.NotFoundHandler())
	s.t.Cleanup(management.Close)
	s.t.Cleanup(gone.Close)
	config, err := clientcmd.LoadFromFile(s.kubeconfigOf(chartAccount))
	s.must(err)
	for name, server := range map[string]string{"management": management.URL, "gone": gone.URL} {
		config.Clusters[name], config.Contexts[name] = &clientcmdapi.Cluster{
			Server: server,
		}, &clientcmdapi.Context{
			Cluster: name,
		}
	}
	return func(current string) string {
		config.CurrentContext = current
		path := filepath.Join(s.Dir, current+".current")
		s.must(clientcmd.WriteToFile(*config, path))
		return path
	}
}

func TestCommandsFindTheirClusterAsKubectlDoesAndNeverGoByAnotherOne(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	s.joinWorkers(2)
	ccm := s.start(testbed.Command{})
	s.createService("web")
	s.createService("lost")
	lost := s.awaitLBU("lost")
	s.awaitCondition("web", "LoadBalancerInSync", "InSync")
	ccm.Kill()
	s.editService("lost", func(service *corev1.Service) { service.Finalizers = nil })
	s.deleteService("lost")
	s.Cloud.ResetCalls()

	withCurrent, env := s.otherContexts(), map[string]string{}
	run := func(wantCode int, current, args string) testbed.Result {
		t.Helper()
		env["KUBECONFIG"] = withCurrent(current)
		result, err := s.Run(
			s.ctx,
			testbed.Command{Args: strings.Fields(args + " --oapi-rate-limit=200 --drift-period=1s"), Env: env},
		)
		s.must(err)
		require.Equal(t, wantCode, result.ExitCode, "%s: %v", args, result)
		return result
	}
	heading := fmt.Sprintf("Cluster %s in eu-west-2, ", s.Cluster.ID)

	t.Log("KUBECONFIG and --context work, and a context that is named must be this cluster's.")
	assert.Contains(t, run(0, "testbed", "plan").Stdout, heading+"context testbed\n\nService default/web: no change")
	assert.Contains(t, run(0, "management", "doctor web --context=testbed").Stdout, "Service default/web")
	for command, code := range map[string]int{"plan": 1, "doctor": 2, "status": 1, "cleanup --yes": 1} {
		assert.Contains(
			t,
			run(code, "testbed", command+" --context=management").Stderr,
			"its node manager belongs to cluster",
		)
	}
	assert.Contains(t, run(1, "testbed", "status --context=typo").Stderr, `no context "typo"`)

	t.Log("status takes names, -n and -A, and the shell is offered them.")
	assert.NotContains(t, run(0, "testbed", "status default/web").Stdout, lost.Name)
	assert.NotContains(t, run(0, "testbed", "status -n shop").Stdout, "default/web")
	assert.Contains(t, run(0, "testbed", "status -n shop -A").Stdout, "default/web")
	for word, offer := range map[string]string{"-A": "default/web\n", "-n": "default\n"} {
		result, err := s.Run(s.ctx, testbed.Command{Args: []string{"__complete", "status", word, ""}, Env: env})
		s.must(err)
		assert.Contains(t, result.Stdout, offer)
	}

	t.Log("plan reads every file, however a shell passes them.")
	var files []any
	for _, name := range []string{"one", "two", "three"} {
		path := filepath.Join(s.Dir, name+".yaml")
		s.must(os.WriteFile(path, []byte(manifestOf(name, "name", name)), 0o600))
		files = append(files, path)
	}
	assert.Regexp(
		t,
		`(?s)create.* LBU one.*create.* LBU two.*create.* LBU three`,
		run(0, "testbed", fmt.Sprintf("plan -f %s -f %s %s", files...)).Stdout,
	)

	t.Log("An implicit context that is another cluster's, or does not answer, is set aside.")
	for _, current := range []string{"management", "gone"} {
		result := run(0, current, "plan")
		assert.Contains(t, result.Stderr, "current context "+current+" is set aside")
		assert.Contains(t, result.Stdout, heading+"read from the cloud alone")
		assert.NotContains(t, result.Stdout, "outlived")
	}

	t.Log("Outside the cloud, the Nodes give the region and the cluster, and --profile the keys.")
	noMetadata := httptest.NewServer(http.NotFoundHandler())
	defer noMetadata.Close()
	keys, profiles := s.Cloud.Credentials(), filepath.Join(s.Dir, "profiles.json")
	s.must(
		os.WriteFile(
			profiles,
			fmt.Appendf(nil, `{"prod": {"access_key": %q, "secret_key": %q}}`, keys.AccessKey, keys.SecretKey),
			0o600,
		),
	)
	env = map[string]string{
		"OSC_ENDPOINT_METADATA": noMetadata.URL,
		"OSC_CONFIG_FILE":       profiles,
		"OSC_ACCESS_KEY":        "ANOTHERACCOUNT",
	}
	// These are the documented fields, declared here so that a change of their names fails.
	var report struct {
		Cluster, Region string
		Services        []struct{ Name, State string }
		Orphans         []struct{ Name, Service string }
	}
	s.must(json.Unmarshal([]byte(run(0, "testbed", "status -o json --profile=prod").Stdout), &report))
	assert.Equal(
		t,
		fmt.Sprintf("{%s eu-west-2 [{default/web InSync}] [{%s default/lost}]}", s.Cluster.ID, lost.Name),
		fmt.Sprint(report),
	)

	t.Log("A wrong profile is not blamed on a Node, and a mistyped cluster does not pass for a clean one.")
	assert.Regexp(t, `^osc-ccm: profile file `, run(1, "testbed", "status --profile=typo").Stderr)
	env["OSC_CLUSTER_ID"] = "typo"
	assert.Contains(
		t,
		run(0, "gone", "cleanup --profile=prod --region=eu-west-2").Stderr,
		"has the tag OscK8sClusterID/typo",
	)

	t.Log("cleanup lists by an implicit context, and deletes only by one that is named.")
	env["OSC_CLUSTER_ID"] = s.Cluster.ID
	const cleanup = "cleanup --profile=prod --region=eu-west-2"
	assert.Contains(t, run(0, "testbed", cleanup).Stdout, "--context=testbed --yes")
	assert.Contains(t, run(1, "testbed", cleanup+" --yes").Stderr, "--yes acts only on a context that is named")
	require.Empty(t, s.Cloud.Calls().Writes().Actions())
	assert.Contains(t, run(0, "management", cleanup+" --yes --context=testbed").Stderr, "done: delete LBU "+lost.Name)
}
