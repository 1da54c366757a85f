package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// podFields are what the downward API tells every pod.
var podFields = map[string]string{
	"metadata.name":      "ccm",
	"metadata.namespace": metav1.NamespaceSystem,
	"metadata.uid":       "ccm-uid",
	"spec.nodeName":      "ccm-node",
}

// localAPIServer is the bed's API server as a pod finds it on its node: at 127.0.0.1, with a
// certificate for kubernetes.default.svc alone.
type localAPIServer struct {
	port int
}

func (s *scene) serveLocalAPI() *localAPIServer {
	target, err := url.Parse(s.Config.Host)
	s.must(err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{s.Cloud.Authority().Issue("kube-apiserver", testbed.APIServerName).TLS},
	})
	s.must(err)
	local := &localAPIServer{port: listener.Addr().(*net.TCPAddr).Port}

	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(s.Config))
	s.must(err)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := &http.Server{Handler: proxy, ErrorLog: proxy.ErrorLog}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(func() { s.must(server.Close()) })
	return local
}

// pod is the pod of a DaemonSet, with the test as its kubelet and a folder as its file system.
type pod struct {
	*testbed.Process
	scene *scene
	spec  corev1.PodSpec
	root  string
}

// preparePod mounts the volumes and the token of a DaemonSet that the API server holds.
func (s *scene) preparePod(daemonSet string) *pod {
	set, err := s.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(s.ctx, daemonSet, metav1.GetOptions{})
	s.must(err)
	p := s.newPod(set.Spec.Template.Spec)
	token := s.tokenOf(p.spec.ServiceAccountName)
	p.mount(serviceAccountDir, map[string][]byte{"token": []byte(token), "ca.crt": s.Cloud.Authority().PEM()})
	return p
}

// newPod mounts a pod's volumes.
func (s *scene) newPod(spec corev1.PodSpec) *pod {
	require.Len(s.t, spec.Containers, 1)
	p := &pod{scene: s, spec: spec, root: s.t.TempDir()}
	p.syncVolumes()
	return p
}

func (s *scene) tokenOf(account string) string {
	request, err := s.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).
		CreateToken(s.ctx, account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	s.must(err)
	return request.Status.Token
}

// start runs the container's own arguments and variables, with no keys but those that it mounts.
func (p *pod) start() {
	container := p.spec.Containers[0]
	require.Equal(p.scene.t, []string{"/bin/osc-ccm"}, container.Command)
	command := testbed.Command{
		Env: map[string]string{"OSC_ACCESS_KEY": "", "OSC_SECRET_KEY": ""},
		// None of the bed's default flags.
		Omit: []string{
			"kubeconfig",
			"leader-elect",
			"bind-address",
			"secure-port",
			"drift-period",
			"oapi-rate-limit",
			"oapi-retry-wait-min",
		},
	}
	for _, variable := range container.Env {
		command.Env[variable.Name] = variable.Value
		if from := variable.ValueFrom; from != nil {
			require.NotNil(p.scene.t, from.FieldRef, "%s would not follow a rotation", variable.Name)
			command.Env[variable.Name] = podFields[from.FieldRef.FieldPath]
		}
	}
	for _, arg := range container.Args {
		command.Args = append(command.Args, strings.Replace(arg, "=/", "="+p.root+"/", 1))
	}
	p.Process = p.scene.start(command)
}

func (p *pod) syncVolumes() {
	s, files := p.scene, map[string]map[string][]byte{}
	for _, volume := range p.spec.Volumes {
		if volume.Secret != nil {
			secret, err := s.Client.CoreV1().
				Secrets(metav1.NamespaceSystem).
				Get(s.ctx, volume.Secret.SecretName, metav1.GetOptions{})
			s.must(err)
			files[volume.Name] = secret.Data
			continue
		}
		configMap, err := s.Client.CoreV1().
			ConfigMaps(metav1.NamespaceSystem).
			Get(s.ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		s.must(err)
		files[volume.Name] = map[string][]byte{}
		for name, text := range configMap.Data {
			files[volume.Name][name] = []byte(strings.ReplaceAll(text, serviceAccountDir, p.root+serviceAccountDir))
		}
	}
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		require.Empty(s.t, mount.SubPath, "the kubelet would never update %s", mount.Name)
		p.mount(mount.MountPath, files[mount.Name])
	}
}

// mount writes a volume as the kubelet does: each file is a link through ..data, which is swapped in one step.
func (p *pod) mount(path string, files map[string][]byte) {
	must, dir := p.scene.must, filepath.Join(p.root, path)
	must(os.MkdirAll(dir, 0o700))
	version, err := os.MkdirTemp(dir, "..version")
	must(err)
	for name, content := range files {
		must(os.WriteFile(filepath.Join(version, name), content, 0o600))
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
			must(err)
		}
	}
	must(os.Symlink(filepath.Base(version), filepath.Join(dir, "..next")))
	must(os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
}

func (p *pod) awaitProbe(probe *corev1.Probe) {
	p.scene.await(func() error {
		_, err := p.get(probe.HTTPGet.Path, "")
		return err
	})
}

// get asks the port that the pod's probes ask. Like the kubelet, it does not verify the certificate.
func (p *pod) get(path, token string) (string, error) {
	container := p.spec.Containers[0]
	probe := container.LivenessProbe.HTTPGet
	// A real pod listens on all addresses of its node, and this one only on its bed's.
	require.Equal(p.scene.t, "127.0.0.1", probe.Host)
	address := fmt.Sprintf("%s://%s:%d%s", probe.Scheme, p.scene.servingIP(), container.Ports[0].ContainerPort, path)
	request, err := http.NewRequestWithContext(p.scene.ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s: %s", path, response.Status, body)
	}
	return string(body), err
}
