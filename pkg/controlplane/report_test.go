package controlplane

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

func TestConditions(t *testing.T) {
	failingDials := dialHistory{result: probeResult{outcome: unreachable}, failures: failuresToAct}
	for _, tc := range []struct {
		name  string
		given func(*input, *summary)
		// want has the conditions that are not True.
		want []string
	}{
		{
			name:  "all is well",
			given: func(*input, *summary) {},
		},
		{
			name:  "no API server answers",
			given: func(in *input, _ *summary) { in.answer(unreachable, planeA, planeB, planeC) },
			want:  []string{"Ready=False (NoHealthyBackend)", "APIServersReady=False (ProbeFailed)"},
		},
		{
			name:  "the LBU does not exist",
			given: func(in *input, _ *summary) { in.options.lbu = "other" },
			want: []string{
				"Ready=False (EndpointNotFound)", "PathsOpen=False (HopBroken)", "Repaired=False (CannotRepair)",
			},
		},
		{
			name: "a repair is held back",
			given: func(in *input, s *summary) {
				in.setBackends(planeA)
				s.repair = controller.Report
			},
			want: []string{"PathsOpen=False (HopBroken)", "Repaired=False (RepairHeld)"},
		},
		{
			name:  "connections fail with every hop open",
			given: func(_ *input, s *summary) { s.dials = failingDials },
			want:  []string{"Ready=False (Unreachable)", "Reachable=False (UnexplainedFailure)"},
		},
		{
			name: "connections fail while the LBU uses a backend that does not answer",
			given: func(in *input, s *summary) {
				in.answer(unreachable, planeA)
				s.dials = failingDials
			},
			want: []string{
				"Ready=False (Unreachable)", "APIServersReady=False (ProbeFailed)", "Reachable=False (DialFailed)",
			},
		},
		{
			name: "the cloud has long been unreadable",
			given: func(in *input, _ *summary) {
				in.actual.readErr = errNoAnswer
				in.actual.endpointOutdatedSince = time.Unix(1, 0)
				in.actual.pathsOutdatedSince = time.Unix(1, 0)
			},
			want: []string{
				"Ready=Unknown (CloudUnreadable)",
				"PathsOpen=Unknown (CloudUnreadable)",
				"Repaired=False (CloudUnreadable)",
				"Permitted=Unknown (CloudUnreadable)",
				"NoWarnings=Unknown (CloudUnreadable)",
			},
		},
		{
			name: "no other control plane could take the floating IP",
			given: func(in *input, _ *summary) {
				*in = *newFloatingInput()
				in.answer(anonymous, planeB, planeC)
			},
			want: []string{"FailoverPossible=False (NoCandidate)"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			in := newInput()
			s := summary{repair: controller.Fix, dials: dialHistory{result: probeResult{outcome: ready}}}
			tc.given(in, &s)
			s.actual = in.actual
			s.target = in.resolve()
			s.found = diff(s.target, s.actual)

			notTrue := lists.Select(s.conditions("host"), func(c metav1.Condition) bool {
				return c.Status != metav1.ConditionTrue
			})
			require.Equal(t, strings.Join(tc.want, "\n"), listConditions(notTrue))
		})
	}
}

func TestEachChangeOfAConditionIsReportedOnce(t *testing.T) {
	serving := kube.TrueCondition(conditionReady, "Serving", "")
	open := kube.TrueCondition(conditionPathsOpen, "NoHopBroken", "")
	broken := kube.FalseCondition(conditionPathsOpen, "HopBroken", "one hop")
	brokenElsewhere := kube.FalseCondition(conditionPathsOpen, "HopBroken", "another hop")

	var r reporter
	for i, step := range []struct{ now, want []metav1.Condition }{
		{now: []metav1.Condition{serving, open}, want: []metav1.Condition{serving}},
		{now: []metav1.Condition{serving, broken}, want: []metav1.Condition{broken}},
		{now: []metav1.Condition{serving, broken}},
		{now: []metav1.Condition{serving, brokenElsewhere}, want: []metav1.Condition{brokenElsewhere}},
		{now: []metav1.Condition{serving, open}, want: []metav1.Condition{open}},
		{now: []metav1.Condition{serving, open}},
	} {
		require.Equal(t, step.want, r.logChanges(t.Context(), step.now), "reconcile %d", i+1)
	}
}
