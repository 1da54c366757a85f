package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// secret makes the port end TLS with a Secret. Without a digest, the Secret is unusable.
func secret(digest string) func(*scene) {
	return func(s *scene) {
		s.port().Protocol, s.port().Certificate, s.port().Pair = outscale.ProtocolSSL, planner.FromSecret, nil
		if digest != "" {
			s.port().Pair = &certs.Pair{Digest: strings.Repeat(digest, 16)}
		}
	}
}

// upload plans for a Secret, and makes the upload that is the only step. It returns the copy's name.
func (s *scene) upload(t *testing.T, digest string) string {
	t.Helper()
	steps := s.plan(secret(digest)).Plan.Steps
	require.Len(t, steps, 1)
	upload, ok := steps[0].Change.(change.UploadCertificate)
	require.True(t, ok)
	s.observed.Cloud.Certificates[upload.Name] = &outscale.Certificate{Name: upload.Name, Path: upload.Path, ORN: "orn:" + digest}
	return upload.Name
}

func servesTLS(orn string) func(*scene) {
	return func(s *scene) {
		s.lbu.Listeners[0].Protocol, s.lbu.Listeners[0].Certificate = outscale.ProtocolSSL, orn
	}
}

func TestARenewalSwitchesInPlaceAndThenDeletesTheOldCopy(t *testing.T) {
	s := newScene()
	s.observed.Settle, s.observed.Cloud.Certificates["theirs"] = time.Minute, &outscale.Certificate{Name: "theirs", Path: "/", ORN: "orn:theirs"}
	old := s.upload(t, "a")
	assert.Empty(t, describe(s.plan(servesTLS("orn:a"))))
	assert.Empty(t, describe(s.plan(secret(""))), "the old certificate serves while the Secret is unusable")

	renewed := s.upload(t, "b")
	assert.Equal(t, []string{"serve certificate orn:b on port 80 of LBU web"}, describe(s.plan(nothing)))
	assert.Empty(t, describe(s.plan(servesTLS("orn:b"))), "the LBU may still be switching")
	assert.Equal(t, []string{"delete server certificate " + old}, describe(s.plan(func(s *scene) { s.observed.Now = now.Add(time.Minute) })))

	deleteLBU(s)
	deletion := planner.PlanDeletion(s.want, s.observed).Plan
	assert.True(t, deletion.Contains(change.DeleteCertificate{Name: renewed}))
	assert.False(t, deletion.Contains(change.DeleteCertificate{Name: "theirs"}))
}

func TestAPortWithoutItsCertificateIsNeverOpenedOtherwise(t *testing.T) {
	moved := func(s *scene) { s.port().BackendPort = 30081 }
	for name, c := range map[string]struct {
		change func(*scene)
		opens  []string
	}{
		"a new port":                    {dropListener, nil},
		"a lost LBU":                    {deleteLBU, nil},
		"in place of a plain listener":  {moved, nil},
		"in place of another member's":  {both(share, moved, servesTLS("orn:theirs")), nil},
		"its own certificate moves too": {both(moved, servesTLS("orn:own")), []string{"add listener SSL 80 to TCP 30081 to LBU web"}},
	} {
		steps := lists.Select(newScene().plan(both(secret(""), c.change)).Plan.Steps, func(step change.Step) bool {
			return is[change.CreateListener](step.Change) || is[change.CreateLBU](step.Change)
		})
		assert.ElementsMatch(t, c.opens, lists.Map(steps, change.Step.String), name)
	}
}

func TestStickySessionsAreSetChangedAndRemoved(t *testing.T) {
	cookie := func(c planner.Cookie) func(*scene) { return func(s *scene) { s.port().Cookie = c } }
	isHTTP := both(useHTTP, func(s *scene) { s.lbu.Listeners[0] = s.port().Listener })
	hourly := cookie(planner.Cookie{Seconds: 3600})
	has := func(name string) func(*scene) {
		return func(s *scene) {
			s.lbu.CookiePolicies, s.lbu.Sticky = []outscale.CookiePolicy{{Name: name, Seconds: 60}}, map[outscale.Port]string{80: name}
		}
	}
	const define, set, remove change.Kind = "create-cookie-policy", "set-sticky-sessions", "delete-cookie-policy"
	for name, c := range map[string]struct {
		change func(*scene)
		want   []change.Kind
	}{
		"the LBU's cookie":         {both(isHTTP, hourly), []change.Kind{define, set}},
		"the application's":        {both(isHTTP, cookie(planner.Cookie{Name: "SESSION"})), []change.Kind{define, set}},
		"with a new listener":      {both(useHTTP, hourly), []change.Kind{"remove-listeners", "add-listeners", define, set}},
		"not on TCP":               {hourly, []change.Kind{}},
		"changed":                  {both(isHTTP, has("osc-ccm-old"), hourly), []change.Kind{define, set, remove}},
		"removed":                  {both(isHTTP, has("osc-ccm-old")), []change.Kind{set, remove}},
		"frozen":                   {both(isHTTP, has("osc-ccm-old"), freeze(planner.Cookies)), []change.Kind{}},
		"another's is left":        {both(isHTTP, has("by-hand")), []change.Kind{}},
		"another's is not deleted": {both(isHTTP, has("by-hand"), hourly), []change.Kind{define, set}},
	} {
		steps := newScene().plan(c.change).Plan.Steps
		assert.Equal(t, c.want, lists.Map(steps, change.Step.Kind), name)
		for i := 1; i < len(steps); i++ {
			assert.True(t, steps[i].Kind() == define || len(steps[i].Needs) > 0, "%s: %s waits for nothing", name, steps[i])
		}
	}
}
