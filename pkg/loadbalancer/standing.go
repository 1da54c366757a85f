package loadbalancer

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file has the conditions for what lasts and leaves a Service in sync. An event would be gone in an hour.

// expiresSoon is when a certificate needs attention. The alert OscCCMCertificateExpiring has the same limit.
const expiresSoon = 7 * 24 * time.Hour

// noWarningsCondition takes its reason from the first warning.
func noWarningsCondition(notes model.Notes) metav1.Condition {
	warnings := lists.Select(notes, func(note model.Note) bool { return !note.Reason.BreaksSync() })
	if len(warnings) == 0 {
		return kube.TrueCondition(build.ConditionNoWarnings, "NoWarning", "There is no warning")
	}
	messages := lists.AppendNew(nil, lists.Map(warnings, func(note model.Note) string { return note.Message })...)
	reason := string(warnings[0].Reason)
	return kube.FalseCondition(build.ConditionNoWarnings, reason, strings.Join(messages, "; "))
}

// pausedCondition returns false if nothing asks for a pause.
func (r round) pausedCondition(member *build.Member) (metav1.Condition, bool) {
	switch {
	case r.desired.PausedBy != "":
		message := "Drift is reported and not repaired, because of " + r.desired.PausedBy + ". Edits are still applied"
		return kube.TrueCondition(build.ConditionPaused, "RepairsPaused", message), true
	case member.Unshared.PausedBy != "":
		message := "Repairs go on, because they pause only if every Service on the LBU has osc-load-balancer-paused"
		return kube.FalseCondition(build.ConditionPaused, "OthersNotPaused", message), true
	default:
		return metav1.Condition{Type: build.ConditionPaused}, false
	}
}

// servedCertificate is the certificate of one port.
type servedCertificate struct {
	port    outscale.Port
	expires time.Time
}

// condition returns false if no expiry is known.
func (c servedCertificate) condition(now time.Time) (metav1.Condition, bool) {
	const cure = "renew its Secret, or name another certificate"
	subject := fmt.Sprintf("The certificate of port %d", c.port)
	at := c.expires.UTC().Format(time.RFC3339)
	switch {
	case c.expires.IsZero():
		return metav1.Condition{Type: build.ConditionCertificate}, false
	case !now.Before(c.expires):
		message := fmt.Sprintf("%s expired at %s, so clients refuse it; %s", subject, at, cure)
		return kube.FalseCondition(build.ConditionCertificate, "Expired", message), true
	case c.expires.Sub(now) < expiresSoon:
		message := fmt.Sprintf("%s expires at %s, which is in under 7 days; %s", subject, at, cure)
		return kube.TrueCondition(build.ConditionCertificate, "ExpiresSoon", message), true
	default:
		message := subject + " expires at " + at
		return kube.TrueCondition(build.ConditionCertificate, "Valid", message), true
	}
}
