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
)

// ErrLeaseLost means that another replica may be leading already, so all work must stop at once.
var ErrLeaseLost = errors.New("the Lease could not be renewed, so another replica may lead")

// election wraps client-go's leader election, on the Lease that the framework would use. A replica takes part only
// after the cloud has answered it.
type election struct {
	contact  *Contact
	node     ownNode
	identity string
	name     string
	leases   coordinationclient.LeaseInterface
	elector  *leaderelection.LeaderElector
	// interval is how often the replica looks at the Lease for a hand-over.
	interval time.Duration
	// askedAt is when this replica last asked for a successor.
	askedAt time.Time

	// won is closed when this replica leads.
	won chan struct{}
	// finished is closed when run has returned.
	finished chan struct{}
}

// newElection takes and renews the Lease with lockClient. Its other writes to the Lease renew nothing, and use kube.
func newElection(
	contact *Contact,
	node ownNode,
	kube, lockClient kubernetes.Interface,
	settings componentconfig.LeaderElectionConfiguration,
	self resourcelock.ResourceLockConfig,
) (*election, error) {
	lock, err := resourcelock.New(
		settings.ResourceLock,
		settings.ResourceNamespace,
		settings.ResourceName,
		lockClient.CoreV1(),
		lockClient.CoordinationV1(),
		self,
	)
	if err != nil {
		return nil, err
	}
	e := &election{
		contact:  contact,
		node:     node,
		interval: settings.RetryPeriod.Duration,
		identity: self.Identity,
		name:     settings.ResourceName,
		leases:   kube.CoordinationV1().Leases(settings.ResourceNamespace),
		won:      make(chan struct{}), finished: make(chan struct{}),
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
	}, e.interval)
	e.elector.Run(ctx)
	if ctx.Err() == nil {
		stepDown(ErrLeaseLost)
	}
}

// release lets a standby lead at its next try. Call it after the context of run has ended.
func (e *election) release(ctx context.Context) error {
	<-e.finished
	if !e.elector.IsLeader() {
		return nil
	}
	return e.edit(ctx, e.identity, vacate)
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

// CheckElection refuses the settings on which Join would fail. It makes no request.
func CheckElection(settings componentconfig.LeaderElectionConfiguration) error {
	if !settings.LeaderElect {
		return nil
	}
	self := resourcelock.ResourceLockConfig{Identity: "nobody"}
	unused := kubernetes.New(nil)
	if _, err := newElection(nil, ownNode{}, unused, unused, settings, self); err != nil {
		return fmt.Errorf("check the --leader-elect-* flags: %w", err)
	}
	return nil
}
