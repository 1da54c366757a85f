package diff_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func TestARefusedReplacementIsPutBackIfThatIsSafe(t *testing.T) {
	refusedUntil := func(retryAt time.Time) Edit {
		return func(f *Fixture) {
			create := change.CreateListener{LBU: Web, Listener: f.Port().Listener, Replaces: TCP(80, 30080)}
			Refused(create, outscale.Invalid, retryAt)(f)
		}
	}
	refused := refusedUntil(Now.Add(time.Minute))
	Check(t, Plan, UseHTTP, Table{
		"not before the refusal": {When: LoseListeners, Want: "add listener HTTP 80 to HTTP 30080 to LBU web"},
		"after it": {When: All(LoseListeners, refused), Want: `
			add listener TCP 80 to TCP 30080 to LBU web
			postponed: add listener HTTP 80 to HTTP 30080 to LBU web`},
		"and then left in place": {When: refused, Want: "postponed: add listener HTTP 80 to HTTP 30080 to LBU web"},
		"until a trial works": {When: refusedUntil(Now), Want: `
			add listener HTTP 65535 to HTTP 30080 to LBU web
			remove listener TCP 80 to TCP 30080 from LBU web after [1]
			add listener HTTP 80 to HTTP 30080 to LBU web after [2]`},
	})
	Check(t, Plan, UseTLS, Table{
		"never in place of TLS": {
			When: All(LoseListeners, refused),
			Want: "add listener SSL 80 to TCP 30080 to LBU web",
		},
	})
}

func TestAListenerToANodePortThatWasGivenUpIsClosedFirst(t *testing.T) {
	firstStep := func(f *Fixture) []string {
		step := f.Filtered.Plan.Steps[0]
		return []string{fmt.Sprintf("%s, closes: %t", step, step.Closes)}
	}
	const closed = "remove listener TCP 80 to TCP 30080 from LBU web, closes: true"
	Check(t, firstStep, nil, Table{
		"under a pause":            {When: All(MoveNodePort, Pause), Want: closed},
		"with all settings frozen": {When: All(MoveNodePort, Freeze(model.AllSettings)), Want: closed},
		"with an unusable Secret":  {When: All(MoveNodePort, UseSecret("")), Want: closed},
	})
}

func TestAnAdoptedLBUOpensOnlyOnceItLeadsToOurNodes(t *testing.T) {
	Check(t, Plan, All(Tagged(model.TagTakenFrom, "gone"), LoseListeners), Table{
		"another cluster's nodes": {When: Linked("i-clone"), Want: Drain + `
			repair: link i-a, i-b to LBU web
			repair: unlink i-clone from LBU web after [2]`},
		"ours": {Want: "repair: add listener TCP 80 to TCP 30080 to LBU web"},
	})
}

func servesTLS(orn string) Edit {
	return func(f *Fixture) {
		f.LBU.Listeners[0].Protocol = outscale.ProtocolSSL
		f.LBU.Listeners[0].Certificate = orn
	}
}

// upload asks for a version of the Secret, and makes the upload that must be the only step. It returns the copy's name.
func upload(t *testing.T, f *Fixture, version string) string {
	t.Helper()
	steps := f.Run(UseSecret(version)).Filtered.Plan.Steps
	require.Len(t, steps, 1)
	step, isUpload := steps[0].Change.(change.UploadCertificate)
	require.True(t, isUpload)
	f.Cloud.Certificates[step.Name] = &outscale.Certificate{Name: step.Name, Path: step.Path, ORN: "orn:" + version}
	return step.Name
}

func TestARenewalSwitchesInPlaceAndThenDeletesTheOldCopy(t *testing.T) {
	f := InSync().Run()
	f.Actual.Timing.Period = time.Minute
	servesTLS("orn:theirs")(f)
	f.Cloud.Certificates["theirs"] = &outscale.Certificate{Name: "theirs", Path: "/", ORN: "orn:theirs"}
	old := upload(t, f, "a")
	assert.Empty(t, Plan(f.Run(servesTLS("orn:a"))))
	assert.Empty(t, Plan(f.Run(UseSecret(""))), "the old certificate serves while the Secret is unusable")

	renewed := upload(t, f, "b")
	AssertLines(t, "serve certificate orn:b on port 80 of LBU web", Plan(f.Run()))
	justChanged := EditDetails(func(d *inventory.Details) { d.ListenersChangedAt = Now })
	assert.Empty(t, Plan(f.Run(servesTLS("orn:b"), justChanged)), "the LBU may still be switching")
	f.Actual.Now = Now.Add(time.Minute)
	AssertLines(t, "delete server certificate "+old, Plan(f.Run()))

	deletion := f.Run(Delete, LoseLBU).Filtered.Plan
	assert.True(t, deletion.Contains(change.DeleteCertificate{Name: renewed}))
	assert.False(t, deletion.Contains(change.DeleteCertificate{Name: "theirs"}))
}

func TestAPortWithoutItsCertificateIsNeverOpenedOtherwise(t *testing.T) {
	openings := func(f *Fixture) []string {
		var lines []string
		for _, step := range f.Filtered.Plan.Steps {
			switch step.Change.(type) {
			case change.CreateListener, change.CreateLBU:
				lines = append(lines, step.String())
			}
		}
		return lines
	}
	Check(t, openings, UseSecret(""), Table{
		"a new port":                   {When: LoseListeners},
		"a lost LBU":                   {When: LoseLBU},
		"in place of a plain listener": {When: MoveNodePort},
		"in place of another member's": {When: All(Share, MoveNodePort, servesTLS("orn:theirs"))},
		"its own certificate moves too": {
			When: All(MoveNodePort, servesTLS("orn:own")),
			Want: "add listener SSL 80 to TCP 30081 to LBU web",
		},
	})
}

func TestStickySessionsAreSetChangedAndRemoved(t *testing.T) {
	// The names of the policies are digests, so this prints only the kind of each step, and how many it needs.
	kinds := func(f *Fixture) []string {
		return lists.Map(f.Filtered.Plan.Steps, func(step change.Step) string {
			return fmt.Sprintf("%s needs %d", step.Kind(), len(step.Needs))
		})
	}
	hourly := func(f *Fixture) { f.Port().Cookie = model.Cookie{Seconds: 3600} }
	bySession := func(f *Fixture) { f.Port().Cookie = model.Cookie{Name: "SESSION"} }
	has := func(name string) Edit {
		return func(f *Fixture) {
			f.LBU.CookiePolicies = []outscale.CookiePolicy{{Name: name, Seconds: 60}}
			f.LBU.Sticky = map[outscale.Port]string{80: name}
		}
	}
	const defineAndSet = "create-cookie-policy needs 0\nset-sticky-sessions needs 1"
	Check(t, kinds, All(UseHTTP, func(f *Fixture) { f.LBU.Listeners[0] = f.Port().Listener }), Table{
		"the LBU's cookie":  {When: hourly, Want: defineAndSet},
		"the application's": {When: bySession, Want: defineAndSet},
		"changed": {
			When: All(has("osc-ccm-old"), hourly),
			Want: defineAndSet + "\ndelete-cookie-policy needs 1",
		},
		"removed": {When: has("osc-ccm-old"), Want: `
			set-sticky-sessions needs 0
			delete-cookie-policy needs 1`},
		"frozen":                        {When: All(has("osc-ccm-old"), Freeze(model.Cookies))},
		"someone else's stays on":       {When: has("by-hand")},
		"someone else's is not deleted": {When: All(has("by-hand"), hourly), Want: defineAndSet},
	})
	Check(t, kinds, hourly, Table{
		"not on TCP": {},
		"with a new listener": {When: UseHTTP, Want: `
			remove-listeners needs 0
			add-listeners needs 1
			create-cookie-policy needs 1
			set-sticky-sessions needs 2`},
	})
}
