package testbed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	localhost = "127.0.0.1"
	// startTimeout allows for several beds starting at once on a small machine.
	startTimeout = 3 * time.Minute
)

var apiServerFlags = map[string]string{
	// The API server would otherwise advertise the machine's real address.
	"advertise-address":        localhost,
	"endpoint-reconciler-type": "none",
	// No simulated cloud has this range.
	"service-cluster-ip-range": "127.1.0.0/16",
	// Both plugins wait for controllers that do not run here.
	"disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
	// These only make start-up and shutdown cheaper.
	"enable-priority-and-fairness":            "false",
	"profiling":                               "false",
	"shutdown-watch-termination-grace-period": "1s",
}

func (b *Bed) startKubernetes() error {
	// Without a logger, envtest prints a stack trace. The servers have logs of their own.
	log.SetLogger(logr.Discard())
	etcd, apiServer := &envtest.Etcd{}, &envtest.APIServer{}
	apiServer.Address = localhost
	for name, value := range apiServerFlags {
		apiServer.Configure().Set(name, value)
	}
	if err := b.configureAudit(apiServer); err != nil {
		return err
	}
	etcdLog, err := b.prepareServer("etcd", &etcd.Path)
	if err != nil {
		return err
	}
	apiServerLog, err := b.prepareServer("kube-apiserver", &apiServer.Path)
	if err != nil {
		return err
	}
	etcd.Out, etcd.Err, apiServer.Out, apiServer.Err = etcdLog, etcdLog, apiServerLog, apiServerLog

	env := &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{Etcd: etcd, APIServer: apiServer},
		ControlPlaneStartTimeout: startTimeout,
		ControlPlaneStopTimeout:  time.Minute,
		// Set, so that no variable can point the tests at somebody's cluster.
		UseExistingCluster: new(false),
	}
	if b.Config, err = env.Start(); err != nil {
		return fmt.Errorf("start Kubernetes: %w\n%s\n%s", err, tail(etcdLog.Name()), tail(apiServerLog.Name()))
	}
	b.onClose(env.Stop)
	if b.Client, err = kubernetes.NewForConfig(b.Config); err != nil {
		return err
	}
	b.Kubeconfig, err = b.writeKubeconfig(
		"admin",
		&clientcmdapi.AuthInfo{ClientCertificateData: b.Config.CertData, ClientKeyData: b.Config.KeyData},
	)
	return err
}

// prepareServer sets the path of a server's program and opens its log.
func (b *Bed) prepareServer(name string, path *string) (*os.File, error) {
	program, err := Tool(name)
	if err != nil {
		return nil, err
	}
	if *path, err = b.tethered(program); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(b.Dir, name+".log"))
	if err == nil {
		b.onClose(log.Close)
	}
	return log, err
}

func tail(path string) []byte {
	const length = 2000
	text, _ := os.ReadFile(path)
	return text[max(0, len(text)-length):]
}

func (b *Bed) writeKubeconfig(user string, auth *clientcmdapi.AuthInfo) (string, error) {
	const name = "testbed"
	// A process may still be reading an earlier kubeconfig of the same user.
	dir, err := os.MkdirTemp(b.Dir, user+"-")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: b.Config.Host, CertificateAuthorityData: b.Config.CAData},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: auth},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	}, path)
}

// ServiceAccountKubeconfig writes a kubeconfig with a token of a
// ServiceAccount, which it creates if need be, and returns the path.
func (b *Bed) ServiceAccountKubeconfig(ctx context.Context, namespace, name string) (string, error) {
	accounts := b.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(
		ctx,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}},
		metav1.CreateOptions{},
	)
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return b.writeKubeconfig(namespace+"."+name, &clientcmdapi.AuthInfo{Token: token.Status.Token})
}
