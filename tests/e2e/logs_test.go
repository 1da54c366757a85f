package e2e

import (
	"crypto/tls"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// A body may be logged as base64 or as a dump of bytes, so the test looks for any body, and not only for the key.
func TestAnOpaqueSecretIsServedAndNoLogLevelShowsABody(t *testing.T) {
	t.Parallel()
	for name, logFlags := range map[string][]string{
		"v":       {"-v=10"},
		"json":    {"--v", "99", "--logging-format=json", "--feature-gates=ContextualLogging=false"},
		"vmodule": {"-v=6", "--vmodule=other=3,*=10"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testbed.Options{DeclareOnly: true})
			s.joinWorkers(1)
			crt, key := testcerts.New(testcerts.Options{})
			_, err := s.Client.CoreV1().Secrets(s.namespace).Create(s.ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: "web-tls"},
				Type:       corev1.SecretTypeOpaque,
				Data:       map[string][]byte{corev1.TLSCertKey: crt, corev1.TLSPrivateKeyKey: key},
			}, metav1.CreateOptions{})
			s.must(err)
			s.createService("web", onPorts(443), keys{"ssl-secret": "web-tls"}.set)
			const secrets = "--tls-secret-namespaces=default"
			planArgs := []string{"plan", "--kubeconfig=" + s.Kubeconfig, secrets, "-v=10"}
			plan, err := s.Run(s.ctx, testbed.Command{Args: planArgs})
			s.must(err)
			require.Contains(t, plan.Stdout, "upload server certificate")

			port, get := s.securePort()
			port[2] += ",/debug/flags/v"
			ccm := s.start(testbed.Command{Args: slices.Concat(port, logFlags, []string{secrets, "--profiling=true"})})
			require.Equal(t, "ok", get("/healthz"))
			s.askForLogLevel(port, "10")
			s.awaitCondition("web", "LoadBalancerInSync", "InSync")
			require.Len(t, s.Cloud.Snapshot().Certificates, 1)

			logs := s.stopCleanly(ccm) + plan.Stderr
			assert.True(t, strings.Contains(logs, "Called the cloud"), "the lower levels are not logged")
			for _, shown := range []string{"Request Body", "Response Body", strings.Split(string(key), "\n")[5]} {
				assert.False(t, strings.Contains(logs, shown), "the log has %s", shown)
			}
		})
	}
}

// askForLogLevel uses the page that Kubernetes components have under --profiling.
func (s *scene) askForLogLevel(flags []string, level string) {
	address := strings.TrimPrefix(flags[0], "--bind-address=") + ":" + strings.TrimPrefix(flags[1], "--secure-port=")
	request, err := http.NewRequest(http.MethodPut, "https://"+address+"/debug/flags/v", strings.NewReader(level))
	s.must(err)
	client := &http.Client{
		Timeout:   patience,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	}
	reply, err := client.Do(request)
	s.must(err)
	s.must(reply.Body.Close())
}
