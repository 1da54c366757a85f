package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordination "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// A hand-over is agreed in annotations of the Lease, which every replica may write already.
const (
	// annotationCloudLost has the identity of a leader that has lost the cloud.
	annotationCloudLost = "osc-ccm/cloud-lost-by"
	// annotationSuccessor has the identity of a standby that has reached the cloud since.
	annotationSuccessor = "osc-ccm/successor"
)

// ErrLeaseLost means that another replica may be leading already, so all work must stop at once.
var ErrLeaseLost = errors.New("the Lease could not be renewed, so another replica may lead")

// election is client-go's, on the same Lease as upstream's, with the cloud's answer as a condition.
type election struct {
	contact  *Contact
	identity string
	name     string
	leases   coordinationclient.LeaseInterface
	elector  *leaderelection.LeaderElector

	// won is closed when this replica leads, and finished when run has returned.
	won, finished chan struct{}
}

func newElection(
	contact *Contact, kube kubernetes.Interface, settings componentconfig.LeaderElectionConfiguration, self resourcelock.ResourceLockConfig,
) (*election, error) {
	lock, err := resourcelock.New(settings.ResourceLock, settings.ResourceNamespace, settings.ResourceName, kube.CoreV1(), kube.CoordinationV1(), self)
	if err != nil {
		return nil, err
	}
	e := &election{
		contact: contact, identity: self.Identity, name: settings.ResourceName,
		leases: kube.CoordinationV1().Leases(settings.ResourceNamespace),
		won:    make(chan struct{}), finished: make(chan struct{}),
	}
	// ReleaseOnCancel is off: after a failed renewal, it would let the controllers run on while it tries to release.
	e.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          settings.ResourceName,
		Lock:          &deferringLock{Interface: lock, contact: contact, delay: settings.LeaseDuration.Duration},
		LeaseDuration: settings.LeaseDuration.Duration,
		RenewDeadline: settings.RenewDeadline.Duration,
		RetryPeriod:   settings.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(e.won) },
			OnStoppedLeading: func() {},
		},
	})
	return e, err
}

// run stands for election once the cloud has answered, and keeps the Lease until ctx ends.
// It calls stepDown when this replica must no longer lead.
func (e *election) run(ctx context.Context, stepDown func(cause error)) {
	defer close(e.finished)
	select {
	case <-e.contact.established:
	case <-ctx.Done():
		return
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := e.negotiate(ctx, stepDown); err != nil {
			klog.FromContext(ctx).V(4).Info("Cannot use the Lease for a hand-over", "err", err)
		}
	}, controller.HandOverInterval)
	if e.elector.Run(ctx); ctx.Err() == nil {
		stepDown(ErrLeaseLost)
	}
}

// negotiate takes this replica's next step towards a hand-over. A leader that has lost the cloud says so, a standby
// that reaches it offers to lead, and only then does the leader step down. In an outage for all, nobody offers.
func (e *election) negotiate(ctx context.Context, stepDown func(cause error)) error {
	lease, err := e.leases.Get(ctx, e.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	holder, successor := holderOf(lease), lease.Annotations[annotationSuccessor]
	asked := holder != "" && lease.Annotations[annotationCloudLost] == holder
	switch lost := e.contact.lost(); {
	case holder != e.identity:
		if asked && successor == "" && e.contact.isCurrent() && e.contact.Check(ctx) == nil {
			return e.edit(ctx, holder, func(l *coordination.Lease) {
				metav1.SetMetaDataAnnotation(&l.ObjectMeta, annotationSuccessor, e.identity)
			})
		}
	case lost == nil:
		if successor != "" || lease.Annotations[annotationCloudLost] != "" {
			return e.edit(ctx, holder, endHandOver)
		}
	case !asked:
		return e.edit(ctx, holder, func(l *coordination.Lease) {
			endHandOver(l)
			metav1.SetMetaDataAnnotation(&l.ObjectMeta, annotationCloudLost, e.identity)
		})
	// The standby may only have been the first to see an outage end, so the leader tries once more.
	case successor != "" && e.contact.Check(ctx) != nil:
		stepDown(fmt.Errorf("leaving the lead to %s, which reaches the cloud: %w", successor, lost))
	}
	return nil
}

func endHandOver(lease *coordination.Lease) {
	delete(lease.Annotations, annotationCloudLost)
	delete(lease.Annotations, annotationSuccessor)
}

// release lets a standby lead at its next try. Call it after the context of run has ended.
func (e *election) release(ctx context.Context) error {
	<-e.finished
	if !e.elector.IsLeader() {
		return nil
	}
	return e.edit(ctx, e.identity, func(lease *coordination.Lease) {
		endHandOver(lease)
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
	})
}

// edit changes the Lease, unless it has passed to another holder.
func (e *election) edit(ctx context.Context, holder string, change func(*coordination.Lease)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := e.leases.Get(ctx, e.name, metav1.GetOptions{})
		if err != nil || holderOf(lease) != holder {
			return err
		}
		change(lease)
		_, err = e.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
}

func holderOf(lease *coordination.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// deferringLock gives the replicas that reach the cloud the first claim to a vacant Lease. One that has lost the cloud
// takes it only if it stays vacant, since even in an outage someone must say that the conditions are out of date.
type deferringLock struct {
	resourcelock.Interface
	contact *Contact
	delay   time.Duration

	held bool
	// vacantSince is when the Lease was first found vacant after its latest transition.
	vacantSince time.Time
	transitions int
}

// Update is called only for a Lease that is vacant, or ours.
func (l *deferringLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if !l.held && !l.contact.isCurrent() {
		if l.vacantSince.IsZero() || l.transitions != record.LeaderTransitions {
			l.vacantSince, l.transitions = time.Now(), record.LeaderTransitions
		}
		if time.Since(l.vacantSince) < l.delay {
			return errors.New("the cloud does not answer this replica, so the others come first")
		}
	}
	err := l.Interface.Update(ctx, record)
	l.held = l.held || err == nil
	return err
}

// Create makes the first Lease of a cluster.
func (l *deferringLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.Interface.Create(ctx, record)
	l.held = l.held || err == nil
	return err
}

// CheckElection refuses the settings on which Join would fail. It makes no request.
func CheckElection(settings componentconfig.LeaderElectionConfiguration) error {
	if !settings.LeaderElect {
		return nil
	}
	if _, err := newElection(nil, kubernetes.New(nil), settings, resourcelock.ResourceLockConfig{Identity: "nobody"}); err != nil {
		return fmt.Errorf("check the --leader-elect-* flags: %w", err)
	}
	return nil
}
