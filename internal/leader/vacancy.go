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
// Such a replica never stands for election, so if all are like it, the last leader's conditions would stay for ever.
func (c *Contact) watchVacancy(
	ctx context.Context, client kubernetes.Interface, settings componentconfig.LeaderElectionConfiguration, resign func(context.Context, error) error,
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
	// Only this process's clock is used, since the leader's may differ.
	var renewed time.Time
	vacantSince, resigned := time.Now(), false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		latest, err := lastRenewal(ctx, client, settings)
		switch cause := c.lost(); {
		case err != nil:
		case !latest.Equal(renewed):
			renewed, vacantSince, resigned = latest, time.Now(), false
		case cause != nil && !resigned && time.Since(vacantSince) >= vacantLeases*settings.LeaseDuration.Duration:
			err = resign(ctx, cause)
			resigned = err == nil
		}
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot check that the conditions of Services are still kept up to date")
		}
	}, controller.HandOverInterval)
}

// lastRenewal returns the zero time if there is no Lease.
func lastRenewal(ctx context.Context, client kubernetes.Interface, settings componentconfig.LeaderElectionConfiguration) (time.Time, error) {
	if !settings.LeaderElect {
		return time.Time{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	lease, err := client.CoordinationV1().Leases(settings.ResourceNamespace).Get(ctx, settings.ResourceName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return time.Time{}, nil
	case err != nil || lease.Spec.RenewTime == nil:
		return time.Time{}, err
	default:
		return lease.Spec.RenewTime.Time, nil
	}
}
