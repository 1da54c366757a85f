package leader

import (
	"context"
	"errors"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/record"
	componentconfig "k8s.io/component-base/config"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Event reasons.
const (
	reasonUnreachable = "CloudUnreachable"
	reasonReachable   = "CloudReachable"
)

// subject returns the object that carries this replica's events: its pod if the manifest names it, or else the Lease.
func subject(election componentconfig.LeaderElectionConfiguration) *v1.ObjectReference {
	name := os.Getenv("POD_NAME")
	namespace := os.Getenv("POD_NAMESPACE")
	if name != "" && namespace != "" {
		return &v1.ObjectReference{
			APIVersion: "v1",
			Kind:       "Pod",
			Namespace:  namespace,
			Name:       name,
			UID:        types.UID(os.Getenv("POD_UID")),
		}
	}
	return &v1.ObjectReference{
		APIVersion: "coordination.k8s.io/v1",
		Kind:       "Lease",
		Namespace:  election.ResourceNamespace,
		Name:       election.ResourceName,
	}
}

// announce says in events why the replica is not ready, until ctx ends. The kubelet's own event has only the
// probe's status code. Events expire, so a lasting cause is repeated.
func (c *Contact) announce(ctx context.Context, events record.EventRecorder, subject *v1.ObjectReference, host string) {
	// warnedAt is zero unless the last event was a warning.
	var warnedAt time.Time
	var warnedOf outscale.Class
	wait.UntilWithContext(ctx, func(context.Context) {
		err := c.lost()
		if errors.Is(err, errNotAsked) {
			return
		}
		if err == nil {
			if !warnedAt.IsZero() {
				events.Eventf(subject, v1.EventTypeNormal, reasonReachable,
					"The Outscale API answers the replica on %s again", host)
				warnedAt = time.Time{}
			}
			return
		}
		class := outscale.ClassOf(err)
		if class != warnedOf || time.Since(warnedAt) >= controller.ReminderInterval {
			events.Eventf(subject, v1.EventTypeWarning, reasonUnreachable,
				"The replica on %s is not ready, and can repair nothing: %v", host, err)
			warnedOf = class
			warnedAt = time.Now()
		}
	}, time.Second)
}
