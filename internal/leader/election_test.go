package leader

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordination "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	componentconfig "k8s.io/component-base/config"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var settings = componentconfig.LeaderElectionConfiguration{
	LeaderElect:       true,
	ResourceLock:      resourcelock.LeasesResourceLock,
	ResourceNamespace: metav1.NamespaceSystem,
	ResourceName:      "cloud-controller-manager",
	LeaseDuration:     metav1.Duration{Duration: 15 * time.Second},
	RenewDeadline:     metav1.Duration{Duration: 10 * time.Second},
	RetryPeriod:       metav1.Duration{Duration: 2 * time.Second},
}

// nextTry is the longest that a standby waits between two looks at the Lease.
const nextTry = 5 * time.Second

type world struct {
	*testing.T
	*inproc.World
	kube kubernetes.Interface
}

// withVersions makes an update of an outdated Lease fail, as an API server does.
func withVersions(base *inproc.World) kubernetes.Interface {
	kube, version := base.Kube.Client(func() bool { return true }), 0
	kube.PrependReactor("*", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
		write, ok := action.(clienttesting.UpdateAction)
		if !ok {
			return false, nil, nil
		}
		lease := write.GetObject().(*coordination.Lease)
		if action.GetVerb() == "update" && lease.ResourceVersion != strconv.Itoa(version) {
			return true, nil, apierrors.NewConflict(
				action.GetResource().GroupResource(),
				lease.Name,
				errors.New("it has changed"),
			)
		}
		version++
		lease.ResourceVersion = strconv.Itoa(version)
		return false, nil, nil
	})
	return kube
}

func inWorld(t *testing.T, options simulator.Options, test func(world)) {
	inproc.Run(
		t,
		options,
		simulator.ClusterSpec{},
		func(t *testing.T, base *inproc.World) { test(world{t, base, withVersions(base)}) },
	)
}

// process is a replica with its own keys and its own way to the cloud.
type process struct {
	*election
	cloud http.RoundTripper
	keys  atomic.Pointer[simulator.Credentials]
	cut   atomic.Bool
	// resigned counts how often it has withdrawn the conditions.
	resigned atomic.Int32
	// running ends when the process is stopped or steps down, with the cause.
	running context.Context
	stop    context.CancelCauseFunc
}

func (p *process) RoundTrip(req *http.Request) (*http.Response, error) {
	if p.cut.Load() {
		return nil, errors.New("no route to host")
	}
	return p.cloud.RoundTrip(req)
}

func (w world) start(name string, keys simulator.Credentials) *process {
	p := &process{cloud: w.Cloud.Transport()}
	p.keys.Store(&keys)
	p.running, p.stop = context.WithCancelCause(w.Life)
	contact := NewContact(outscale.NewClient(outscale.Config{
		Region: w.Cloud.Region(), APIEndpoint: w.Cloud.Endpoints().API, LBUEndpoint: w.Cloud.Endpoints().LBU,
		Limits: outscale.DefaultLimits, Transport: p,
		Credentials: func() outscale.Credentials { return outscale.Credentials(*p.keys.Load()) },
	}), inventory.Timing{Period: inproc.Period})
	var err error
	factory := informers.NewSharedInformerFactory(w.kube, 0)
	node := ownNode{name: name, cache: factory.Core().V1().Nodes().Lister(), client: w.kube.CoreV1().Nodes()}
	factory.Start(p.running.Done())
	self := resourcelock.ResourceLockConfig{Identity: name}
	p.election, err = newElection(contact, node, w.kube, w.kube, settings, self)
	require.NoError(w, err)
	go contact.Watch(p.running)
	go contact.announce(p.running, w.Kube, subject(settings), name)
	go contact.watchVacancy(p.running, w.kube, settings, func(context.Context, error) error {
		p.resigned.Add(1)
		return nil
	})
	go func() {
		p.run(p.running, p.stop)
		_ = p.release(w.Life) // One test has the API server refuse it.
	}()
	w.Pass(time.Second)
	return p
}

func (w world) startThree() (a, b, c *process) {
	a, b, c = w.start(
		"a",
		w.Cloud.Credentials(),
	), w.start(
		"b",
		w.Cloud.Credentials(),
	), w.start(
		"c",
		w.Cloud.Credentials(),
	)
	w.awaitLeader(0, "a")
	return a, b, c
}

func (w world) lease() *coordination.Lease {
	lease, err := w.kube.CoordinationV1().
		Leases(settings.ResourceNamespace).
		Get(w.Life, settings.ResourceName, metav1.GetOptions{})
	if err != nil {
		return &coordination.Lease{}
	}
	return lease
}

func (w world) awaitLeader(limit time.Duration, name string) time.Duration {
	w.Helper()
	return w.Within(limit, func() error {
		if holder := holderOf(w.lease()); holder != name {
			return fmt.Errorf("the leader is %q, not %q", holder, name)
		}
		return nil
	})
}

func TestAWrongKeyIsNamedNeverLeadsAndIsTriedEverMoreSlowly(t *testing.T) {
	t.Setenv("POD_NAME", "ccm-x1")
	t.Setenv("POD_NAMESPACE", metav1.NamespaceSystem)
	inWorld(t, simulator.Options{Behavior: simulator.HarshBehavior()}, func(w world) {
		good := w.Cloud.Credentials()
		p := w.start("a", simulator.Credentials{AccessKey: good.AccessKey, SecretKey: "mistyped"})
		w.Pass(time.Second)
		events := w.Kube.Events()
		require.Len(w, events, 1)
		require.Equal(
			w,
			[]string{"Pod", "ccm-x1", reasonUnreachable},
			[]string{events[0].InvolvedObject.Kind, events[0].InvolvedObject.Name, events[0].Reason},
		)
		require.Contains(w, events[0].Message, "the API refuses the credentials")

		w.Pass(30 * time.Minute)
		require.Error(w, p.contact.lost())
		require.Empty(w, holderOf(w.lease()))
		require.LessOrEqual(w, len(w.Cloud.Calls()), 7)
		require.Len(w, w.Kube.TakeEvents(), 1+int(30*time.Minute/controller.ReminderInterval))

		p.keys.Store(&good)
		w.awaitLeader(10*time.Second, "a")
		require.NoError(w, p.contact.lost())
		w.Pass(time.Second)
		require.Equal(
			w,
			[]string{"Normal CloudReachable The Outscale API answers the replica on a again"},
			w.Kube.TakeEvents(),
		)
	})
}

func TestAReplicaWithAWrongKeyWithdrawsTheConditionsOnceEachTimeThatNobodyLeads(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w world) {
		good := w.Cloud.Credentials()
		a, b := w.start("a", good), w.start("b", good)
		wrong := w.start("wrong", simulator.Credentials{AccessKey: good.AccessKey, SecretKey: "mistyped"})
		b.cut.Store(true)
		w.Pass(5 * time.Minute)
		a.stop(nil)
		w.Pass(5 * time.Minute)
		require.Zero(w, wrong.resigned.Load(), "even the slowest hand-over is no vacancy")

		b.stop(nil)
		w.Pass(time.Minute)
		require.EqualValues(w, 1, wrong.resigned.Load())
		w.Pass(10 * time.Minute)
		require.EqualValues(w, 1, wrong.resigned.Load())
		require.Empty(w, holderOf(w.lease()))

		c := w.start("c", good)
		w.awaitLeader(nextTry, "c")
		c.stop(nil)
		w.Pass(time.Minute)
		require.EqualValues(w, 2, wrong.resigned.Load())
		require.Zero(w, a.resigned.Load()+b.resigned.Load()+c.resigned.Load())
	})
}

func TestALeaderWithoutTheCloudYieldsToAStandbyThatHasIt(t *testing.T) {
	for _, latency := range []time.Duration{0, 16 * time.Second} {
		inWorld(t, simulator.Options{}, func(w world) {
			a, b, _ := w.startThree()
			w.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = latency })
			a.cut.Store(true)
			b.cut.Store(true)

			took := w.awaitLeader(controller.ContactPatience+latency+30*time.Second, "c")
			require.Greater(w, took, controller.ContactPatience-nextTry)
			require.ErrorContains(w, context.Cause(a.running), "leaving the lead to c")
			require.Empty(w, w.lease().Annotations)
			require.Error(w, b.contact.lost())
			w.Logf("at %s a call, the hand-over took %s", latency, took)
		})
	}
}

// setLeaving registers a Node for each of three replicas, and cordons some.
func (w world) setLeaving(names ...string) {
	for _, name := range []string{"a", "b", "c"} {
		w.Register(name, "", func(node *v1.Node) { node.Spec.Unschedulable = slices.Contains(names, name) })
	}
}

func TestALeaderWhoseNodeIsLeavingHandsOverToAReplicaThatStays(t *testing.T) {
	for range 5 {
		inWorld(t, simulator.Options{}, func(w world) {
			a, b, c := w.startThree()
			w.setLeaving("a", "b")

			took := w.awaitLeader(controller.LeavingGrace+nextTry, "c")
			require.GreaterOrEqual(w, took, controller.LeavingGrace)
			require.ErrorIs(w, context.Cause(a.running), ErrNodeLeaving)
			w.Pass(nextTry)
			require.True(w, c.elector.IsLeader())
			w.Pass(time.Minute)
			w.awaitLeader(0, "c")
			require.NoError(w, errors.Join(b.running.Err(), c.running.Err()))
			require.Empty(w, w.lease().Annotations)
		})
	}
}

func TestALeaderWhoseNodeIsLeavingStaysIfNoOtherReplicaIsReadyAndStays(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w world) {
		a, _, c := w.startThree()
		c.cut.Store(true)
		w.setLeaving("a", "b")
		w.Pass(10 * time.Minute)
		require.NoError(w, a.running.Err())

		w.EditNode("a", func(node *v1.Node) { node.Spec.Unschedulable = false })
		w.Pass(nextTry)
		w.awaitLeader(0, "a")
		require.Empty(w, w.lease().Annotations)
	})
}

func TestAnOutageForAllEndsNoProcessWhoeverSeesItsEndFirst(t *testing.T) {
	for offset := range 10 {
		inWorld(t, simulator.Options{}, func(w world) {
			a, b, c := w.startThree()
			endOutage := w.Cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage})
			w.Pass(10*time.Minute + time.Duration(offset)*time.Second/2)
			require.Error(w, a.contact.lost())
			endOutage()
			w.Pass(time.Minute)

			w.awaitLeader(0, "a")
			require.Empty(w, w.lease().Annotations)
			for _, p := range []*process{a, b, c} {
				require.NoError(w, errors.Join(p.running.Err(), p.contact.lost()))
			}
		})
	}
}

func TestAReleasedLeaseGoesAtOnceToAStandbyWithTheCloudAndOnlyLaterToOneWithout(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w world) {
		a, b, c := w.startThree()
		b.cut.Store(true)
		w.Pass(time.Minute)
		a.stop(nil)
		w.awaitLeader(nextTry, "c")

		w.Pass(time.Minute)
		c.stop(nil)
		took := w.awaitLeader(settings.LeaseDuration.Duration+2*nextTry, "b")
		require.GreaterOrEqual(w, took, settings.LeaseDuration.Duration)
		w.Pass(10 * time.Minute)
		require.NoError(w, b.running.Err())
	})
}

func TestALeaderThatCannotRenewStepsDownBeforeItsLeaseExpires(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w world) {
		p := w.start("a", w.Cloud.Credentials())
		w.Kube.Intercept(func(clienttesting.Action) error { return errors.New("connection refused") })
		w.Pass(settings.LeaseDuration.Duration - 2*time.Second)
		require.ErrorIs(w, context.Cause(p.running), ErrLeaseLost)
	})
}

func TestAnIdleReplicaAsksTheCloudLessThanTwiceAMinute(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w world) {
		w.start("a", w.Cloud.Credentials())
		w.Pass(10 * time.Minute)
		require.InDelta(w, 14, len(w.Cloud.Calls()), 1)
	})
}
