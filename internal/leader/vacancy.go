package leader

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// vacantLeases is how many Lease durations pass before nobody counts as leading. A standby that has lost the cloud
// takes two to follow a leader that crashed.
const vacantLeases = 3

// watchVacancy calls resign once for each stretch in which nobody leads, until the cloud first answers this replica.
// A replica does not stand for election before that answer. If no replica gets one, nobody else would mark the last
// leader's conditions as out of date.
func (c *Contact) watchVacancy(
	ctx context.Context,
	client kubernetes.Interface,
	settings componentconfig.LeaderElectionConfiguration,
	resign func(context.Context, error) error,
) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-c.established:
			cancel()
		case <-ctx.Done():
		}
	}()
	// The leader's clock may differ from ours, so time the vacancy from when we last saw the Lease change.
	var lastSeenRenewal time.Time
	vacantSince := time.Now()
	resigned := false
	check := func(ctx context.Context) error {
		renewal, err := lastRenewal(ctx, client, settings)
		if err != nil {
			return err
		}
		if !renewal.Equal(lastSeenRenewal) {
			lastSeenRenewal = renewal
			vacantSince = time.Now()
			resigned = false
			return nil
		}
		nobodyLeads := time.Since(vacantSince) >= vacantLeases*settings.LeaseDuration.Duration
		cause := c.lost()
		if !nobodyLeads || resigned || cause == nil {
			return nil
		}
		if err := resign(ctx, cause); err != nil {
			return err
		}
		resigned = true
		return nil
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := check(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot check that the conditions of Services are still kept up to date")
		}
	}, controller.VacancyInterval)
}

// lastRenewal returns the zero time if there is no Lease.
func lastRenewal(
	ctx context.Context,
	client kubernetes.Interface,
	settings componentconfig.LeaderElectionConfiguration,
) (time.Time, error) {
	if !settings.LeaderElect {
		return time.Time{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	leases := client.CoordinationV1().Leases(settings.ResourceNamespace)
	lease, err := leases.Get(ctx, settings.ResourceName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return time.Time{}, nil
	case err != nil || lease.Spec.RenewTime == nil:
		return time.Time{}, err
	default:
		return lease.Spec.RenewTime.Time, nil
	}
}
