// Command lab runs osc-ccm in a real kubeadm cluster, and counts the requests that reboots and upgrades cost.
//
// The nodes are Linux namespaces, and the cloud is tests/simulator with a data plane that follows its state. This
// process builds the images and then runs itself again, as process 1 of namespaces that have no link to the machine's
// network. Every node is nested in those, so when that process ends, the kernel removes all but the empty cgroups.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/osc-ccm/osc-ccm/tests/lab/cgroup"
)

const (
	// settingsVariable carries the settings into the namespaces.
	settingsVariable = "OSC_CCM_LAB"
	cgroupPrefix     = "osc-ccm-lab-"
	// maxHosts are the nodes, one more during a replacement, and the cloud.
	maxHosts = 2*nodesPerRole + 2
)

// settings are what the machine's side has prepared.
type settings struct {
	Scenarios []string
	Keep      bool
	// Conformance runs Kubernetes' own specs instead of scenarios, and Long adds the long ones.
	Conformance, Long bool
	// Dir has the logs and the images.
	Dir      string
	Tools    tools
	Versions versions
	Release  release
	Cgroup   cgroup.Group
	// ClusterAPI is set if Cluster API builds the cluster.
	ClusterAPI *clusterAPITools
}

func (s settings) tempDir() string { return filepath.Join(s.Dir, "tmp") }

// imagesDir is the folder from which each node imports every tar file.
func (s settings) imagesDir() string { return filepath.Join(s.Dir, "images") }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	run := runOnMachine
	if os.Getenv(settingsVariable) != "" {
		run = runInside
	}
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func runOnMachine(ctx context.Context) (err error) {
	var s settings
	flag.BoolVar(&s.Conformance, "conformance", false, "run Kubernetes' load balancer specs instead of scenarios")
	flag.BoolVar(&s.Long, "long", false, "with -conformance, also run the two rolling updates")
	flag.BoolVar(&s.Keep, "keep", false, "leave the cluster up until Ctrl-C")
	clusterAPI := flag.Bool("cluster-api", false, "let Cluster API build the cluster, from deploy/cluster-api")
	dist := flag.String("release", "", "run the release that make dist has left in this `folder`, not the checkout")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: lab [-keep] [%s]...\n       lab [-keep] -cluster-api [%s]...\n",
			strings.Join(namesOf(scenarios), "|"), strings.Join(namesOf(clusterAPIScenarios), "|"))
		flag.PrintDefaults()
	}
	flag.Parse()
	s.Scenarios = flag.Args()
	if _, err := chooseScenarios(*clusterAPI, s.Scenarios); err != nil {
		return err
	}
	if err := checkMachine(); err != nil {
		return err
	}
	if s.Dir, err = filepath.Abs("bin/lab-run"); err != nil {
		return err
	}
	lock, err := claim(s.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()

	var removeCgroup func() error
	if s.Cgroup, removeCgroup, err = createCgroup(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removeCgroup(), os.RemoveAll(s.imagesDir())) }()
	defer os.RemoveAll(s.tempDir())

	fmt.Println("Fetching the programs and building the images")
	if *clusterAPI {
		if s.ClusterAPI, err = fetchClusterAPI(ctx); err != nil {
			return err
		}
	}
	if s.Tools, s.Versions, err = fetchTools(ctx); err != nil {
		return err
	}
	if err := s.stageRelease(ctx, *dist); err != nil {
		return err
	}
	if err := buildImages(ctx, s); err != nil {
		return err
	}
	if s.Conformance {
		if err := buildAgnhost(ctx, s); err != nil {
			return err
		}
	}
	return isolate(ctx, s)
}

func checkMachine() error {
	if os.Geteuid() != 0 {
		return errors.New("making namespaces, mounts and cgroups takes root: run `sudo env PATH=\"$PATH\" make lab`")
	}
	if _, err := os.Stat(filesDir); err != nil {
		return fmt.Errorf("run the lab from the top of the repository: %w", err)
	}
	for _, program := range []string{"mount", "nsenter", "pivot_root", "unshare"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("install util-linux: %w", err)
		}
	}
	for _, kind := range []string{"cgroup", "ipc", "mnt", "net", "pid", "uts"} {
		if _, err := os.Stat("/proc/self/ns/" + kind); err != nil {
			return fmt.Errorf("the kernel has no %s namespaces: %w", kind, err)
		}
	}
	return nil
}

// claim empties the folder of the last run, unless that run is still going.
func claim(dir string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another lab is using %s: %w", dir, err), lock.Close())
	}
	return lock, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700))
}

// createCgroup makes the parent of the nodes' groups, below the caller's own.
func createCgroup() (group cgroup.Group, remove func() error, err error) {
	own, err := cgroup.Own()
	if err != nil {
		return nil, nil, err
	}
	// A lab that got SIGKILL has left its groups, empty.
	for _, folder := range own {
		stale, _ := filepath.Glob(filepath.Join(folder.Path, cgroupPrefix+"*"))
		for _, path := range stale {
			pid, err := strconv.Atoi(strings.TrimPrefix(filepath.Base(path), cgroupPrefix))
			if err == nil && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
				_ = cgroup.Group{{Path: path}}.Remove()
			}
		}
	}

	name := cgroupPrefix + strconv.Itoa(os.Getpid())
	undo, err := own.Delegate(name + "-caller")
	if err != nil {
		return nil, nil, err
	}
	group = own.Child(name)
	remove = func() error { return errors.Join(group.Remove(), undo()) }
	// With the weight of one program, a build beside the lab can starve an API server until requests time out.
	if err := errors.Join(group.Create(), group.HandDown(), group.Weigh(maxHosts)); err != nil {
		return nil, nil, errors.Join(err, remove())
	}
	return group, remove, nil
}

// isolate runs this program again in new namespaces. Its environment has no proxy and no key of the caller's.
func isolate(ctx context.Context, s settings) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.Mkdir(s.tempDir(), 0o700); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env = []string{settingsVariable + "=" + string(encoded), "PATH=" + systemPath, "TMPDIR=" + s.tempDir()}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopPatience

	// Pdeathsig follows the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make namespaces, which takes CAP_SYS_ADMIN: %w", err)
	}
	if err := cmd.Wait(); !cmd.ProcessState.Success() {
		return fmt.Errorf("%w; the logs are in %s", err, s.Dir)
	}
	return nil
}
