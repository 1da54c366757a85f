package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/osc-ccm/osc-ccm/tests/lab/dataplane"
	"github.com/osc-ccm/osc-ccm/tests/lab/management"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	filesDir   = "tests/lab/files"
	systemPath = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	namespaces = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
		syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC

	// patience bounds each wait and each command. It is generous, because six nodes may share two busy cores.
	patience     = 8 * time.Minute
	stopPatience = 20 * time.Second
	// syncPeriod is how long the router may lag behind the cloud's state.
	syncPeriod = 100 * time.Millisecond
	// reloadTime is how long an LBU refuses the next change after one. It is a guess: the self-test measures it.
	reloadTime = 3 * time.Second
)

// lab is the world inside the namespaces.
type lab struct {
	settings
	started time.Time
	// state is a tmpfs that only the lab sees. It has the nodes' disks and the cluster's keys.
	state string
	// timeline gets the steps, the cloud's writes, the changes of health and the failed requests.
	timeline *log.Logger
	// fail ends the run.
	fail func(error)

	cloud   *simulator.Cloud
	infra   simulator.Cluster
	kubeAPI simulator.LoadBalancer
	router  *dataplane.Router
	// With a key of its own, each caller can be told from the others.
	controllerKey, guardKey, providerKey simulator.Credentials
	// management is set if Cluster API builds the cluster.
	management *management.Cluster
	// guarded says that each control plane should run guard.
	guarded bool

	join   joinSecrets
	config *rest.Config
	client kubernetes.Interface

	mu    sync.Mutex
	nodes []*node
	// created counts the nodes of each role, to name them.
	created map[role]int
}

func runInside(ctx context.Context) error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is for the lab's own use: unset it", settingsVariable)
	}
	l := &lab{started: time.Now(), created: map[role]int{}, join: newJoinSecrets()}
	if err := json.Unmarshal([]byte(os.Getenv(settingsVariable)), &l.settings); err != nil {
		return err
	}
	// Until /proc is mounted afresh, it knows this process by the id that it has on the machine.
	pid, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	group := l.Cgroup.Child("cloud")
	if err := errors.Join(group.Create(), group.Add(os.Getpid()), l.mount()); err != nil {
		return err
	}
	timeline, err := os.Create(filepath.Join(l.Dir, "timeline.log"))
	if err != nil {
		return err
	}
	defer timeline.Close()
	l.timeline = log.New(timeline, "", log.Ltime|log.Lmicroseconds|log.LUTC)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	l.fail = fail
	if err := l.startCloud(ctx, fail); err != nil {
		return err
	}
	if err := l.writeShell(pid); err != nil {
		return err
	}
	defer os.Remove(l.shell())

	run := l.test
	if l.Conformance {
		run = l.conform
	}
	err = errors.Join(run(ctx), context.Cause(ctx))
	if l.Keep && ctx.Err() == nil {
		l.stayUp(ctx, err)
	}
	return err
}

// mount also copies the lab's files, so that work on the repository does not disturb a run.
func (l *lab) mount() error {
	l.state = filepath.Join(l.Dir, "state")
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("keep the lab's mounts from the machine: %w", err)
	}
	return errors.Join(
		syscall.Mount("proc", "/proc", "proc", 0, ""),
		os.Mkdir(l.state, 0o700),
		syscall.Mount("tmpfs", l.state, "tmpfs", 0, "mode=700"),
		os.CopyFS(l.path("files"), os.DirFS(filesDir)))
}

func (l *lab) path(parts ...string) string { return filepath.Join(l.state, filepath.Join(parts...)) }

// startCloud builds what Cluster API would, and runs the APIs and the data plane.
func (l *lab) startCloud(ctx context.Context, fail context.CancelCauseFunc) (err error) {
	l.cloud = simulator.NewForHosts(simulator.Options{
		Timing:   simulator.Timing{Latency: 50 * time.Millisecond, Creation: 5 * time.Second, Reload: reloadTime},
		Behavior: simulator.Behavior{TerminatedBackend: simulator.BackendLingers, BusyWhileReloading: true},
		Log:      l.timeline,
	})
	// Under Cluster API, the security groups are exactly CAPOSC's.
	l.infra = l.cloud.BuildCluster(simulator.ClusterSpec{
		Name: clusterName, KubeAPI: simulator.PublicKubeAPI, NodePortsClosed: l.ClusterAPI == nil,
	})
	l.kubeAPI, _ = l.cloud.LoadBalancer(l.infra.KubeAPI)
	l.controllerKey = l.cloud.Credentials()
	l.guardKey = l.cloud.AddKey()
	l.providerKey = l.cloud.AddKey()
	l.cloud.SetHooks(simulator.Hooks{After: l.logCall})

	ranges := l.cloud.Ranges()
	l.router, err = dataplane.NewRouter(
		l.cloud,
		l.Tools.NodeRoot,
		ranges.Public,
		ranges.Clients,
		l.infra.Zones[0].Public.Range,
	)
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(l.apiAddress()))
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: &httputil.ReverseProxy{
			Transport: l.cloud.Transport(),
			Rewrite:   l.addCaller,
			ErrorLog:  l.timeline,
		},
		ReadHeaderTimeout: time.Minute,
	}
	go func() { fail(server.Serve(listener)) }()

	go func() {
		for sleep(ctx, syncPeriod) == nil {
			if err := l.router.Sync(); err != nil {
				fail(fmt.Errorf("the router: %w", err))
			}
		}
	}()
	return l.cloud.Listen()
}

// logCall puts the writes and the errors into the timeline.
func (l *lab) logCall(call simulator.Call) error {
	caller := "controller"
	switch call.AccessKey {
	case l.guardKey.AccessKey:
		caller = "guard"
	case l.providerKey.AccessKey:
		caller = "provider"
	}
	if call.Write || call.ErrorCode != "" {
		body := strings.TrimSpace(call.Body)
		l.timeline.Printf("%s: %s %s: %d %s", caller, call.Action, body, call.Status, call.ErrorCode)
	}
	return nil
}

// apiAddress serves both APIs and the metadata.
func (l *lab) apiAddress() netip.AddrPort { return netip.AddrPortFrom(l.router.Gateway(), 80) }

// addCaller makes the metadata service answer for the VM that asks.
func (l *lab) addCaller(r *httputil.ProxyRequest) {
	if r.In.Method != http.MethodGet {
		return
	}
	caller := netip.MustParseAddrPort(r.In.RemoteAddr).Addr()
	for _, vm := range l.cloud.Snapshot().VMs {
		if metadata, err := url.Parse(l.cloud.Endpoints().Metadata(vm.ID)); err == nil && vm.IP() == caller {
			r.SetURL(metadata)
		}
	}
}

func (l *lab) shell() string { return filepath.Join(l.Dir, "shell") }

// writeShell writes a script that runs a command, or a shell, in the lab's namespaces.
func (l *lab) writeShell(pid string) error {
	script := fmt.Sprintf("#!/bin/sh\n[ $# -gt 0 ] || set -- bash --norc\n"+
		"exec nsenter --target %s --net --mount --pid --wd env -i TERM=\"$TERM\" HOME=%q KUBECONFIG=%q PATH=%q "+
		"\"$@\"\n",
		pid, l.state, l.kubeconfig(), l.Tools.Kube+":"+l.Tools.Helm+":"+systemPath)
	return os.WriteFile(l.shell(), []byte(script), 0o700)
}

func (l *lab) stayUp(ctx context.Context, result error) {
	if result != nil {
		fmt.Println("\nFailed:", result)
	}
	fmt.Printf("\nThe cluster stays up until Ctrl-C. Only a process in its namespaces can reach it:\n"+
		"   %[1]s kubectl get nodes\n   %[1]s    # a shell, with kubectl and helm\n", l.shell())
	if l.management != nil {
		fmt.Printf("   %s kubectl --kubeconfig %s get machines\n", l.shell(), l.managementKubeconfig())
	}
	for name, lb := range l.cloud.Snapshot().LoadBalancers {
		fmt.Printf("The LBU %s is at %s.\n", name, lb.Address())
	}
	<-ctx.Done()
}

// say reports a step.
func (l *lab) say(format string, args ...any) {
	l.timeline.Printf("== "+format, args...)
	elapsed := int(time.Since(l.started).Seconds())
	fmt.Printf("%3d:%02d  %s\n", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// await tries something until it succeeds. At the end of its patience it returns the last error.
func await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if sleep(ctx, 500*time.Millisecond) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, last)
		}
	}
}
