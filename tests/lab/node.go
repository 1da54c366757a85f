package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

type role string

const (
	controlPlane role = "control-plane"
	worker       role = "worker"
)

// node is a VM and the namespaces that play it.
type node struct {
	// label names it for people. Its Node has the VM's private DNS name.
	label string
	role  role
	vm    simulator.VM
	// programs is the folder with its release of Kubernetes.
	programs string

	// These last for one boot.
	bootID string
	init   *exec.Cmd
	exited chan struct{}
}

func (n *node) name() string { return n.vm.PrivateDNSName }

// root is the node's root folder, as its processes see it.
func (n *node) root() string { return fmt.Sprintf("/proc/%d/root", n.init.Process.Pid) }

// nodesOf returns the nodes that have not been terminated, oldest first.
func (l *lab) nodesOf(roles ...role) []*node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.nodes), func(n *node) bool { return !slices.Contains(roles, n.role) })
}

// createVM makes a VM that is ready for kubeadm, and boots it.
func (l *lab) createVM(ctx context.Context, r role) (*node, error) {
	n, err := l.addVM(r, l.Tools.Kube)
	if err != nil {
		return nil, err
	}
	if err := l.writeKubeadmConfig(n); err != nil {
		return nil, err
	}
	if r == controlPlane {
		l.linkToKubeAPI(n)
		if err := l.installGuard(n); err != nil {
			return nil, err
		}
	}
	return n, l.boot(ctx, n)
}

// addVM makes a VM with a new disk, and leaves it off.
func (l *lab) addVM(r role, programs string) (*node, error) {
	spec := l.infra.Worker(0)
	if r == controlPlane {
		spec = l.infra.ControlPlane(0)
	}
	// The simulator is to let every connection through to the node, which gives the real answer.
	spec.OtherPorts = simulator.Accepts

	l.mu.Lock()
	l.created[r]++
	n := &node{label: fmt.Sprintf("%s-%d", r, l.created[r]), role: r, vm: l.cloud.AddVM(spec), programs: programs}
	l.nodes = append(l.nodes, n)
	l.mu.Unlock()
	l.say("Creating %s (%s, %s)", n.label, n.vm.ID, n.vm.IP())

	hosts := fmt.Sprintf(
		"127.0.0.1 localhost\n%s %s\n%s %s\n",
		n.vm.IP(),
		n.name(),
		l.kubeAPI.Address(),
		l.kubeAPI.DNSName,
	)
	return n, errors.Join(
		os.CopyFS(l.nodeFile(n, "/"), os.DirFS(l.path("files", "node"))),
		os.WriteFile(l.nodeFile(n, "/etc/hosts"), []byte(hosts), 0o644),
		os.WriteFile(l.nodeFile(n, "/etc/machine-id"), []byte(randomHex(16)+"\n"), 0o644))
}

// linkToKubeAPI links a new control plane before kubeadm has run, as Cluster API does. Every later change of a backend
// is left to osc-ccm.
func (l *lab) linkToKubeAPI(n *node) {
	l.cloud.EditLoadBalancer(l.kubeAPI.Name, func(lb *simulator.LoadBalancer) {
		lb.Backends = append(lb.Backends, simulator.Backend{VMID: n.vm.ID})
	})
}

// nodeFile returns where a file of a node's disk is. Write there only while the node is off.
func (l *lab) nodeFile(n *node, path string) string { return l.path(n.label, "files", path) }

func (l *lab) boot(ctx context.Context, n *node) error {
	logs := filepath.Join(l.Dir, n.label)
	console, err := os.OpenFile(logs+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer console.Close()

	// A cgroup namespace starts at the group that the process is in, so the shell waits until it has been moved.
	cmd := exec.Command("sh", "-c", `read -r _ && exec unshare --cgroup sh "$0"`, l.path("files", "boot.sh"))
	n.bootID, n.init, n.exited = string(uuid.NewUUID()), cmd, make(chan struct{})
	cmd.Env = []string{
		"PATH=" + systemPath,
		"NAME=" + n.name(),
		"BOOT_ID=" + n.bootID,
		"ADDRESS=" + n.vm.IP().
			String(),
		"GATEWAY=" + l.router.Gateway().String(),
		"PODS=" + l.cloud.Ranges().Pods.String(),
		"DISK=" + l.path(n.label),
		"BASE=" + l.Tools.NodeRoot,
		"PROGRAMS=" + n.programs,
		"ETCD=" + l.Tools.Etcd,
		"LOGS=" + logs,
		"IMAGES=" + l.imagesDir(),
		"CCM_IMAGE=" + l.Release.image(),
		"CCM_UPGRADE=" + l.Release.Repository + ":" + secondTag,
		"CGROUPS=" + strings.Join(l.Cgroup.V1Hierarchies(), " "),
	}
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true}
	goAhead, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func(exited chan struct{}) {
		_ = cmd.Wait()
		close(exited)
	}(n.exited)

	group, pid := l.Cgroup.Child(n.label), cmd.Process.Pid
	if err := errors.Join(group.Create(), group.Add(pid), l.router.Connect(n.vm, pid)); err != nil {
		return fmt.Errorf("boot %s: %w", n.label, err)
	}
	if _, err := fmt.Fprintln(goAhead); err != nil {
		return err
	}
	err = await(ctx, n.label+" to boot", func(context.Context) error {
		if n.isOff() {
			return nil
		}
		_, err := os.Stat(n.root() + "/run/booted")
		return err
	})
	if n.isOff() {
		output, _ := os.ReadFile(console.Name())
		return fmt.Errorf(
			"%s did not boot; its kernel needs overlayfs, and iptables on nftables with NAT:\n%s",
			n.label,
			tail(output),
		)
	}
	return err
}

func (n *node) isOff() bool {
	select {
	case <-n.exited:
		return true
	default:
		return false
	}
}

// shutDown ends a node's processes while its link is up, so that their peers see the connections close.
func (l *lab) shutDown(ctx context.Context, n *node) error {
	// The open file keeps the network namespace, and so the link, until the last packets have left.
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n.init.Process.Pid))
	if err != nil {
		return err
	}
	defer network.Close()
	return errors.Join(l.kill(ctx, n), l.router.Disconnect(n.vm.ID))
}

// crash ends a node in silence.
func (l *lab) crash(ctx context.Context, n *node) error {
	return errors.Join(l.router.Disconnect(n.vm.ID), l.kill(ctx, n))
}

// kill also removes the node's cgroups, since a kubelet would spend seconds on each stale one.
func (l *lab) kill(ctx context.Context, n *node) error {
	if err := n.init.Process.Kill(); err != nil {
		return fmt.Errorf("kill %s: %w", n.label, err)
	}
	select {
	case <-n.exited:
		return l.Cgroup.Child(n.label).Remove()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// terminate deletes a VM, and leaves its Node.
func (l *lab) terminate(ctx context.Context, n *node) error {
	l.say("Terminating %s", n.label)
	if !n.isOff() {
		if err := l.shutDown(ctx, n); err != nil {
			return err
		}
	}
	l.cloud.TerminateVM(n.vm.ID)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = slices.DeleteFunc(l.nodes, func(other *node) bool { return other == n })
	return os.RemoveAll(l.path(n.label))
}

// runOn runs a command on a node.
func (l *lab) runOn(ctx context.Context, n *node, command ...string) (string, error) {
	enter := []string{"--target", strconv.Itoa(n.init.Process.Pid), "--mount", "--uts", "--ipc", "--net", "--pid"}
	return l.run(ctx, "", "nsenter", append(enter, command...)...)
}

// run runs a command beside the cloud, and returns its standard output.
func (l *lab) run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var output, complaints strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"PATH=" + systemPath, "HOME=" + l.state, "KUBECONFIG=" + l.kubeconfig()}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input), &output, &complaints, stopPatience/4
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, tail([]byte(output.String()+complaints.String())))
	}
	return output.String(), nil
}

func tail(output []byte) []byte { return output[max(0, len(output)-3000):] }
