package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// idleTimeout is a setting that only the ELB-compatible API has.
func idleTimeout(seconds int) func(*corev1.Service) {
	return func(service *corev1.Service) {
		metav1.SetMetaDataAnnotation(
			&service.ObjectMeta,
			"service.beta.kubernetes.io/osc-load-balancer-connection-idle-timeout",
			strconv.Itoa(seconds),
		)
	}
}

func (s *scene) awaitIdleTimeout(name string, seconds int) {
	s.t.Helper()
	s.await(func() error {
		lbu, err := s.LoadBalancerOf(s.service(name))
		if err == nil && lbu.IdleTimeout != seconds {
			err = fmt.Errorf("the idle timeout is %d", lbu.IdleTimeout)
		}
		return err
	})
}

func TestAProfileGivesKeysRegionAndMutualTLSWithNoMetadataService(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true, Cloud: simulator.Options{Security: simulator.MutualTLS}})
	metadata := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the metadata service was asked for %s", r.URL.Path)
	}))
	t.Cleanup(metadata.Close)
	authority, err := s.CAFile()
	s.must(err)
	keys, client := s.Cloud.Credentials(), s.Cloud.Authority().Issue("osc-ccm")
	s.start(testbed.Command{
		Args: []string{"--extra-loadbalancer-tags=team=shop, cost=7,"},
		Env: map[string]string{
			"OSC_ACCESS_KEY": "", "OSC_SECRET_KEY": "", "OSC_PROFILE": "prod", "OSC_CLUSTER_ID": s.Cluster.ID,
			"OSC_ENDPOINT_METADATA": metadata.URL, "SSL_CERT_FILE": authority,
		},
		Files: map[string]string{
			"client.pem": string(client.CertPEM),
			".osc/config.json": fmt.Sprintf(
				`{"prod": {"access_key": %q, "secret_key": %q, "region": "eu-west-2", "x509_client_cert": "client.pem", "x509_client_key_b64": %q}}`,
				keys.AccessKey,
				keys.SecretKey,
				base64.StdEncoding.EncodeToString(client.KeyPEM),
			),
		},
	})
	s.awaitNodeObject(s.join(testbed.NodeSpec{}), isInitialized)
	s.createService("web", idleTimeout(120))
	s.awaitIdleTimeout("web", 120)
	assert.Subset(t, s.awaitLBU("web").Tags, s.Cluster.Tags("team", "shop", "cost", "7"))
}

func TestAnUntaggedClusterRunsOnlyWhenAllowedAndItsKeysCanBeRotated(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	s.Cloud.EditVM(s.Host.ID, func(vm *simulator.VM) { vm.Tags = nil })
	result, err := s.start(testbed.Command{}).Wait(s.ctx)
	s.must(err)
	assert.Equal(t, 1, result.ExitCode)
	assert.Contains(
		t,
		result.Stderr,
		"osc-ccm: missing settings: OSC_CLUSTER_ID (this VM, "+s.Host.ID+", has no OscK8sClusterID/<id> tag)\n",
	)

	// As the kubelet does, write a new folder and point ..data at it.
	secret := t.TempDir()
	mount := func(keys simulator.Credentials) {
		folder := t.TempDir()
		s.must(os.WriteFile(filepath.Join(folder, "key_id"), []byte(keys.AccessKey+"\n"), 0o600))
		s.must(os.WriteFile(filepath.Join(folder, "access_key"), []byte(keys.SecretKey+"\n"), 0o600))
		s.must(os.Symlink(folder, filepath.Join(secret, "..next")))
		s.must(os.Rename(filepath.Join(secret, "..next"), filepath.Join(secret, "..data")))
	}
	mount(s.Cloud.Credentials())
	ccm := s.start(testbed.Command{
		Args: []string{"--allow-untagged-cloud", "--credentials-dir=" + secret},
		Env:  map[string]string{"OSC_ACCESS_KEY": "", "OSC_SECRET_KEY": ""},
	})
	s.awaitNodeObject(
		s.join(testbed.NodeSpec{VM: &simulator.VMSpec{NICSpec: s.Cluster.Worker(0).NICSpec}}),
		isInitialized,
	)

	s.Cloud.ResetCalls()
	keys := s.Cloud.RotateKey()
	s.awaitLog(ccm, "the API refuses the credentials")
	mount(keys)
	s.createService("web")
	system, err := s.Client.CoreV1().Namespaces().Get(s.ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	s.must(err)
	assert.Contains(t, s.awaitLBU("web").Tags, "OscK8sClusterID/"+string(system.UID))
	// All the reads under way when a key is revoked are refused, which nothing can prevent. Each may be followed
	// by a dry run that finds out how far the refusal reaches, but none is tried again.
	hadRevokedKey := func(call simulator.Call) bool {
		return call.AccessKey != keys.AccessKey && call.ErrorCode != "" && !call.DryRun
	}
	refused := map[string]bool{}
	for _, call := range s.Cloud.Calls().Where(hadRevokedKey) {
		assert.False(t, refused[call.Action+call.Body], "%s was repeated with a refused key", call.Action)
		refused[call.Action+call.Body] = true
	}
	assert.NotEmpty(t, refused)
}
