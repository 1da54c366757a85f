package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"text/template"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const kubeadmConfig = "/etc/kubeadm/config.yaml"

// joinSecrets let a node join.
type joinSecrets struct{ token, certificateKey string }

func newJoinSecrets() joinSecrets {
	return joinSecrets{randomHex(3) + "." + randomHex(8), randomHex(32)}
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	_, _ = rand.Read(data)
	return hex.EncodeToString(data)
}

// clusterValues and nodeValues are for the templates.
type clusterValues struct {
	Endpoint              string
	Pods                  netip.Prefix
	Versions              versions
	Token, CertificateKey string
}

type nodeValues struct {
	clusterValues
	VM simulator.VM
	// First marks the control plane that founds the cluster.
	ControlPlane, First bool
	MaxOpenFiles        uint64
}

func (l *lab) clusterValues() clusterValues {
	return clusterValues{
		Endpoint: fmt.Sprintf(
			"%s:%d",
			l.kubeAPI.DNSName,
			simulator.KubeAPIPort,
		),
		Pods:           l.cloud.Ranges().Pods,
		Versions:       l.Versions,
		Token:          l.join.token,
		CertificateKey: l.join.certificateKey,
	}
}

func (l *lab) render(file string, values any) (string, error) {
	parsed, err := template.ParseFiles(l.path("files", file))
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = parsed.Execute(&text, values)
	return text.String(), err
}

func (l *lab) writeKubeadmConfig(n *node) error {
	write := func(path, file string, values any) error {
		text, err := l.render(file, values)
		return errors.Join(err, os.WriteFile(l.nodeFile(n, path), []byte(text), 0o600))
	}
	// Raising the limit takes CAP_SYS_RESOURCE, so the kubelet asks for no more than there is.
	var openFiles syscall.Rlimit
	errs := []error{
		syscall.Getrlimit(syscall.RLIMIT_NOFILE, &openFiles),
		os.MkdirAll(l.nodeFile(n, "/etc/kubeadm/patches"), 0o755),
	}

	values := nodeValues{
		clusterValues: l.clusterValues(), VM: n.vm, MaxOpenFiles: openFiles.Max,
		ControlPlane: n.role == controlPlane, First: n == l.nodesOf(controlPlane)[0],
	}
	errs = append(errs, write(kubeadmConfig, "kubeadm.yaml.tmpl", values))
	for _, component := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		errs = append(errs, write("/etc/kubeadm/patches/"+component+".yaml", "patch.yaml.tmpl", component))
	}
	return errors.Join(errs...)
}

// initCluster starts the first control plane. It links that VM to the kube-api LBU, as Cluster API does. Every later
// change of a backend is left to osc-ccm.
func (l *lab) initCluster(ctx context.Context) error {
	n, err := l.createVM(ctx, controlPlane)
	if err != nil {
		return err
	}
	l.cloud.EditLoadBalancer(l.kubeAPI.Name, func(lb *simulator.LoadBalancer) {
		lb.Backends = []simulator.Backend{{VMID: n.vm.ID}}
	})
	if _, err := l.runOn(ctx, n, "kubeadm", "init", "--upload-certs", "--config", kubeadmConfig); err != nil {
		return err
	}
	if err := l.connect(n); err != nil {
		return err
	}
	manifest, err := l.render("kube-proxy.yaml.tmpl", l.clusterValues())
	if err != nil {
		return err
	}
	return l.apply(ctx, manifest)
}

func (l *lab) kubeconfig() string { return l.path("kubeconfig") }

// connect takes the administrator's kubeconfig, and puts the LBU's address in place of its name: there is no DNS.
func (l *lab) connect(n *node) error {
	config, err := clientcmd.LoadFromFile(l.nodeFile(n, "/etc/kubernetes/admin.conf"))
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + netip.AddrPortFrom(l.kubeAPI.Address(), simulator.KubeAPIPort).String()
		cluster.TLSServerName = l.kubeAPI.DNSName
	}
	if err := clientcmd.WriteToFile(*config, l.kubeconfig()); err != nil {
		return err
	}
	if l.config, err = clientcmd.BuildConfigFromFlags("", l.kubeconfig()); err != nil {
		return err
	}
	l.config.Timeout, l.config.QPS, l.config.Burst = 10*time.Second, 50, 50
	l.client, err = kubernetes.NewForConfig(l.config)
	return err
}

// addNode creates a VM, joins it, and waits until its Node can take pods.
func (l *lab) addNode(ctx context.Context, r role) error {
	n, err := l.createVM(ctx, r)
	if err != nil {
		return err
	}
	if _, err := l.runOn(ctx, n, "kubeadm", "join", "--config", kubeadmConfig); err != nil {
		return err
	}
	return l.awaitReady(ctx, n)
}

// leaveEtcd takes a control plane out of etcd as Cluster API does: it hands over the leadership, then removes the
// member.
func (l *lab) leaveEtcd(ctx context.Context, leaving, heir *node) error {
	var endpoints []string
	for _, n := range l.nodesOf(controlPlane) {
		endpoints = append(endpoints, fmt.Sprintf("https://%s:2379", n.vm.IP()))
	}
	etcdctl := func(ctx context.Context, endpoints string, args ...string) (string, error) {
		const pki = "/etc/kubernetes/pki/etcd/"
		command := []string{
			"etcdctl",
			"--cacert",
			pki + "ca.crt",
			"--cert",
			pki + "peer.crt",
			"--key",
			pki + "peer.key",
			"--endpoints",
			endpoints,
		}
		return l.runOn(ctx, heir, append(command, args...)...)
	}
	return await(ctx, leaving.label+" to leave etcd", func(ctx context.Context) error {
		own := fmt.Sprintf("https://%s:2379", heir.vm.IP())
		members, err := etcdctl(ctx, own, "member", "list")
		if err != nil {
			return err
		}
		// A line is "id, status, name, ...".
		ids := map[string]string{}
		for line := range strings.Lines(members) {
			if fields := strings.Split(line, ", "); len(fields) > 2 {
				ids[fields[2]] = fields[0]
			}
		}
		if ids[leaving.name()] == "" {
			return nil
		}
		if _, err := etcdctl(ctx, strings.Join(endpoints, ","), "move-leader", ids[heir.name()]); err != nil {
			return err
		}
		_, err = etcdctl(ctx, own, "member", "remove", ids[leaving.name()])
		return err
	})
}
