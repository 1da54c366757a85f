package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

var errNotAsked = errors.New("the Outscale API has not answered yet")

// Contact knows whether the cloud answers this process.
type Contact struct {
	client *outscale.Client
	timing inventory.Timing
	// established is closed at the first answer.
	established chan struct{}

	mu         sync.Mutex
	answeredAt time.Time
	// err is the latest failure. It is nil if an answer has come since failedAt.
	err      error
	failedAt time.Time
}

// NewContact returns a contact that has had no answer. It makes no call until Watch.
func NewContact(client *outscale.Client, timing inventory.Timing) *Contact {
	return &Contact{client: client, timing: timing, established: make(chan struct{})}
}

// Watch keeps the contact current until ctx ends. It calls the cloud only when nothing else in the process has had
// an answer lately, and through the same client, which holds back keys that were refused.
func (c *Contact) Watch(ctx context.Context) {
	quiet := min(c.timing.Period*3/2, controller.ContactInterval)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		answeredAt := c.client.LastAnswered()
		if time.Since(answeredAt) < quiet && c.recordAnswer(answeredAt) {
			return
		}
		_ = c.Check(ctx) // It records the outcome.
	}, c.timing.Recent()/2)
}

// Check makes one call that changes nothing, and fails unless it is answered.
func (c *Contact) Check(ctx context.Context) error {
	allowed, err := c.client.CheckPermission(outscale.WithoutRetries(outscale.Urgent(ctx)), outscale.ReadVms)
	if err == nil && !allowed {
		err = errors.New("the credentials may not call ReadVms; " +
			"attach the EIM policy of deploy/eim/controller.json")
	}
	if err != nil {
		c.Failed(err)
	} else {
		c.recordAnswer(time.Now())
	}
	return err
}

// recordAnswer notes that the cloud answered at a time. It does nothing, and returns false, if a call has failed since.
func (c *Contact) recordAnswer(at time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if at.Before(c.failedAt) {
		return false
	}
	if c.answeredAt.IsZero() {
		close(c.established)
	}
	if at.After(c.answeredAt) {
		c.answeredAt = at
	}
	c.err = nil
	return true
}

// Failed records why the cloud could not be used.
func (c *Contact) Failed(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	c.failedAt = time.Now()
}

// isCurrent reports whether the latest attempt was answered.
func (c *Contact) isCurrent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err == nil && !c.answeredAt.IsZero()
}

// lost returns the cause if the cloud has never answered, or has not for too long.
func (c *Contact) lost() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.answeredAt.IsZero():
		return cmp.Or(c.err, errNotAsked)
	case c.err != nil && time.Since(c.answeredAt) >= controller.ContactPatience:
		at := c.answeredAt.UTC().Format(time.RFC3339)
		return fmt.Errorf("the Outscale API last answered at %s: %w", at, c.err)
	default:
		return nil
	}
}
