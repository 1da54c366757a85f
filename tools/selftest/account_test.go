package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	withVMs    = "--image=ami-0a000000"
	withBucket = "--log-bucket=logs"
	bootTime   = 40 * time.Second
)

// realistic leaves time to catch an LBU in each of its states.
var realistic = sim.Timing{
	Creation:     20 * time.Second,
	Reload:       3 * time.Second,
	Deletion:     10 * time.Second,
	GroupHold:    10 * time.Second,
	HealthSecond: time.Second,
}

// testAccount is a simulated account in virtual time, under the self-test's policy. It has resources of somebody
// else's, some of which look like what a crash leaves.
type testAccount struct {
	*sim.Cloud
	t   *testing.T
	dir string
	// before is the account as it was, and foreign has the ids and names in it.
	before  string
	foreign []string

	transport http.RoundTripper
	send      sender
	proxying
	// beforeCall and afterCall are the test's hooks.
	beforeCall, afterCall func(sim.Call)
	guests                []guest
	stdout, stderr        bytes.Buffer
}

// guest is what a VM's user data makes of it.
type guest struct {
	vm      string
	ip, pod netip.Addr
	secret  string
}

func inWorld(t *testing.T, opts sim.Options, test func(*testAccount)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &testAccount{Cloud: sim.New(opts), t: t, dir: t.TempDir()}
		w.transport, w.send = w.Transport(), w.simulateGuests
		cluster := w.BuildCluster(sim.ClusterSpec{KubeAPI: sim.PublicKubeAPI})
		w.AddVM(cluster.Worker(0))
		w.AddNet(nil)
		w.AddInternetService("", nil)
		w.AddPublicIP(nil)
		time.Sleep(opts.Timing.ReadLag)
		w.before = w.account()
		w.foreign = append(regexp.MustCompile(`[a-z]+-0a[0-9a-f]{6}`).FindAllString(w.before, -1), cluster.KubeAPI)
		w.AllowOnly(lists.Map(policy(t), outscale.Action.Name)...)
		w.SetHooks(sim.Hooks{Before: w.hookBefore, After: w.hookAfter})
		test(w)
	})
}

func policy(t *testing.T) (actions []outscale.Action) {
	var document struct {
		Statement []struct{ Action []outscale.Action }
	}
	data, err := os.ReadFile("../../deploy/eim/selftest.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &document))
	for _, statement := range document.Statement {
		actions = append(actions, statement.Action...)
	}
	return actions
}

// account describes all that exists. What has ended and is merely still listed is left out.
func (w *testAccount) account() string {
	state := w.Snapshot()
	maps.DeleteFunc(state.VMs, func(_ string, vm *sim.VM) bool { return vm.State == sim.VMTerminated })
	maps.DeleteFunc(state.NATServices, func(_ string, nat *sim.NATService) bool { return nat.State == sim.NATDeleted })
	for name := range state.Certificates {
		state.Certificates[name] = nil
	}
	text, err := json.MarshalIndent(state, "", " ")
	require.NoError(w.t, err)
	return string(text)
}

func (w *testAccount) hookBefore(call sim.Call) error {
	if w.beforeCall != nil {
		w.beforeCall(call)
	}
	return nil
}

var bootLines = regexp.MustCompile(`(?s)ip address replace (\S+)/32 .*selftest.py (\S+) 0.0.0.0 ([\d ]+)`)

func (w *testAccount) hookAfter(call sim.Call) error {
	if call.Action == "CreateVms" && call.Applied {
		var request struct{ UserData string }
		require.NoError(w.t, json.Unmarshal([]byte(call.Body), &request))
		script, err := base64.StdEncoding.DecodeString(request.UserData)
		require.NoError(w.t, err)
		match, vms := bootLines.FindStringSubmatch(string(script)), w.Snapshot().VMs
		vm := vms[slices.Max(slices.Collect(maps.Keys(vms)))]
		w.guests = append(w.guests, guest{vm.ID, vm.IP(), netip.MustParseAddr(match[1]), match[2]})
		w.EditVM(vm.ID, func(vm *sim.VM) {
			vm.OtherPorts = sim.Accepts
			if !strings.Contains(match[3], fmt.Sprint(subnetPort)) {
				vm.Answers = map[int]sim.Answer{int(subnetPort): sim.Silent}
			}
		})
		w.RebootVM(vm.ID, bootTime)
	}
	if w.afterCall != nil {
		w.afterCall(call)
	}
	return nil
}

// simulateGuests does what guest.py would, on the simulator's verdict for each hop.
func (w *testAccount) simulateGuests(_ context.Context, secret string, path []hop) (last arrival) {
	var at guest
	for _, h := range path {
		vm, proxied := w.cross(at, h)
		i := slices.IndexFunc(w.guests, func(g guest) bool { return g.vm == vm && g.secret == secret })
		if i < 0 {
			time.Sleep(hopTimeout)
			break
		}
		if !w.staysOpen(h.To.Addr(), vm, h.Wait) {
			break
		}
		at, last = w.guests[i], arrival{Reached: last.Reached + 1, Peer: w.Ranges().Client(0), Proxied: proxied}
	}
	return last
}

// cross returns the VM that a hop reaches, if any. The zero guest stands for the operator's machine.
func (w *testAccount) cross(from guest, h hop) (vm string, proxied bool) {
	addr, port := h.To.Addr(), int(h.To.Port())
	for _, g := range w.guests {
		if addr == g.ip && w.VMToVM(from.vm, g.vm, sim.TCP, port).OK() ||
			addr == g.pod && h.From == from.pod &&
				w.PodToPod(sim.Pod{VMID: from.vm, IP: h.From}, sim.Pod{VMID: g.vm, IP: addr}, sim.TCP, port).OK() {
			return g.vm, false
		}
	}
	reach := w.ClientToPublicIP(w.Ranges().Client(0), addr, port)
	if lbu, ok := w.LoadBalancerAt(addr.String()); ok {
		listener, _ := lbu.Listener(port)
		proxied = lbu.ProxyProtocol(listener.BackendPort)
		if reach = w.ClientToLoadBalancer(w.Ranges().Client(0), lbu.Name, port); from.vm != "" {
			reach = w.VMToLoadBalancer(from.vm, lbu.Name, port)
		}
		if h.TLS != (listener.Protocol == "SSL") {
			return "", false
		}
		if reach.OK() {
			return w.choose(lbu, reach), proxied
		}
	}
	if !reach.OK() {
		return "", false
	}
	return reach.VMs[0], proxied
}

func (w *testAccount) path(file string) string { return filepath.Join(w.dir, file) }

// run runs the program with some typed input, and returns its exit code.
func (w *testAccount) run(ctx context.Context, typed string, args ...string) int {
	w.stdout.Reset()
	w.stderr.Reset()
	// The addresses are in a part of 127.0.0.0/8 that the simulator leaves free.
	flags := []string{"--report", w.path("report"), "--journal", w.path("journal"), "--range", "127.3.0.0/23"}
	return run(klog.NewContext(ctx, logr.Discard()), append(flags, args...), environment{
		stdin: strings.NewReader(typed), stdout: &w.stdout, stderr: &w.stderr, send: w.send,
		config: func(context.Context) (outscale.Config, error) {
			keys := outscale.Credentials(w.Credentials())
			return outscale.Config{
				Region:      w.Region(),
				APIEndpoint: w.Endpoints().API,
				LBUEndpoint: w.Endpoints().LBU,
				Transport:   w.transport,
				Credentials: func() outscale.Credentials { return keys },
			}, nil
		},
	})
}

// check runs the checks with a yes, and requires an exit code and an account that is as it was.
func (w *testAccount) check(exitCode int, args ...string) map[string]finding {
	w.t.Helper()
	require.Equal(w.t, exitCode, w.run(w.t.Context(), "yes\n", args...), "%s\n%s", &w.stderr, &w.stdout)
	w.assertClean()
	return w.findings()
}

func (w *testAccount) report() (r report) {
	data, err := os.ReadFile(w.path("report"))
	require.NoError(w.t, err)
	require.NoError(w.t, json.Unmarshal(data, &r))
	return r
}

func (w *testAccount) findings() map[string]finding {
	found := map[string]finding{}
	for _, f := range w.report().Findings {
		found[f.ID] = f
	}
	return found
}

// assertClean asserts that all is as it was, and that no write so much as named a foreign resource.
func (w *testAccount) assertClean() {
	w.t.Helper()
	assert.Equal(w.t, w.before, w.account(), w.stderr.String())
	assert.NoFileExists(w.t, w.path("journal"))
	assert.Empty(w.t, w.Misuses())
	assert.Zero(w.t, w.Lockouts())
	for _, call := range w.Calls().Writes() {
		body := strings.ReplaceAll(call.Body, "ami-0a000000", "")
		if i := slices.IndexFunc(w.foreign, func(id string) bool { return strings.Contains(body, id) }); i >= 0 {
			w.t.Errorf("%s names %s, which is somebody else's", call.Action, w.foreign[i])
		}
	}
}
