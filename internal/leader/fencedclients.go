package leader

import (
	"net/http"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app/config"
)

// fenceClients replaces the clients that the controllers write to Kubernetes with: ours use c.Client, and upstream's
// ask c.ClientBuilder.
func (f *fence) fenceClients(c *config.CompletedConfig) error {
	client, err := kubernetes.NewForConfig(f.fenceWrites(c.Kubeconfig))
	if err != nil {
		return err
	}
	c.Client = client
	c.ClientBuilder = fencedBuilder{next: c.ClientBuilder, fence: f}
	return nil
}

// fenceWrites returns a configuration whose writes pass the fence, after the client's rate limit and at each retry.
func (f *fence) fenceWrites(kubeconfig *rest.Config) *rest.Config {
	fenced := rest.CopyConfig(kubeconfig)
	fenced.Wrap(func(next http.RoundTripper) http.RoundTripper { return fenceTransport{next: next, fence: f} })
	return fenced
}

type fenceTransport struct {
	next  http.RoundTripper
	fence *fence
}

func (t fenceTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet {
		return t.next.RoundTrip(req)
	}
	if err := t.fence.check(); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return t.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go reach the connection, to cancel a request.
func (t fenceTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// fencedBuilder gives each of upstream's controllers a fenced client, with the identity that it would have had.
type fencedBuilder struct {
	next  cloudprovider.ControllerClientBuilder
	fence *fence
}

func (b fencedBuilder) Config(name string) (*rest.Config, error) {
	kubeconfig, err := b.next.Config(name)
	if err != nil {
		return nil, err
	}
	return b.fence.fenceWrites(kubeconfig), nil
}

func (b fencedBuilder) ConfigOrDie(name string) *rest.Config {
	return b.fence.fenceWrites(b.next.ConfigOrDie(name))
}

func (b fencedBuilder) Client(name string) (kubernetes.Interface, error) {
	kubeconfig, err := b.Config(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(kubeconfig)
}

func (b fencedBuilder) ClientOrDie(name string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(b.ConfigOrDie(name))
}
