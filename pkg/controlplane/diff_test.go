package controlplane

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

type diffCase struct {
	name  string
	given func(*input)
	want  []string
	// wantProblem is part of the reason why something stays broken. It is empty if nothing does.
	wantProblem string
}

func runDiffCases(t *testing.T, newInput func() *input, cases []diffCase) {
	t.Helper()
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			in := newInput()
			tc.given(in)
			found := diff(in.resolve(), in.actual)
			require.Equal(t, tc.want, printPlan(found.Plan))
			if tc.wantProblem == "" {
				require.Empty(t, found.Problems)
			} else {
				require.Contains(t, strings.Join(found.Problems, "\n"), tc.wantProblem)
			}
		})
	}
}

func TestDiffOfBackends(t *testing.T) {
	runDiffCases(t, newInput, []diffCase{
		{
			name:  "all is well",
			given: func(*input) {},
		},
		{
			name:  "a control plane is missing",
			given: func(in *input) { in.setBackends(planeA, planeB) },
			want:  []string{"link i-0000000c to LBU api"},
		},
		{
			name: "a missing control plane is not ready",
			given: func(in *input) {
				in.setBackends(planeA, planeB)
				in.answer(notReady, planeC)
			},
			wantProblem: "node-c (i-0000000c) is not linked until its API server answers",
		},
		{
			name: "a missing control plane is cordoned",
			given: func(in *input) {
				in.setBackends(planeA, planeB)
				in.cordon(planeC)
			},
		},
		{
			name: "a missing control plane is cordoned, and no other answers",
			given: func(in *input) {
				in.setBackends(planeA, planeB)
				in.cordon(planeC)
				in.answer(unreachable, planeA, planeB)
			},
			want: []string{"link i-0000000c to LBU api"},
		},
		{
			name:  "a backend is stopped",
			given: func(in *input) { in.vm(planeA).State = outscale.VMStopped },
		},
		{
			name:  "a backend is gone",
			given: func(in *input) { in.terminate(planeA) },
			want:  []string{"unlink i-0000000a from LBU api"},
		},
		{
			name: "a backend is gone, and the Nodes are not known",
			given: func(in *input) {
				in.terminate(planeA)
				in.actual.nodesListed = false
			},
		},
		{
			name:  "all backends are gone",
			given: func(in *input) { in.terminate(planeA, planeB, planeC) },
			want:  []string{"unlink i-0000000a from LBU api", "unlink i-0000000b from LBU api"},
		},
		{
			name: "the only backend is gone, and another can take its place",
			given: func(in *input) {
				in.setBackends(planeA)
				in.terminate(planeA, planeB)
			},
			want: []string{"link i-0000000c to LBU api", "unlink i-0000000a from LBU api, after 1"},
		},
		{
			name: "a worker and a VM of someone else are backends",
			given: func(in *input) {
				in.addVM(otherVM)
				in.setBackends(planeA, planeB, planeC, workerVM, otherVM)
				in.answer(unreachable, workerVM)
			},
			want: []string{"unlink i-0000000d from LBU api"},
		},
		{
			name: "two backends are stuck",
			given: func(in *input) {
				in.actual.health[planeB] = outscale.HealthDown
				in.actual.health[planeC] = outscale.HealthDown
				in.facts.relinkDue = []cluster.VMID{planeB, planeC}
			},
			want: []string{"link i-0000000b to LBU api afresh"},
		},
		{
			name: "a backend that was stuck has stopped answering",
			given: func(in *input) {
				in.actual.health[planeB] = outscale.HealthDown
				in.facts.relinkDue = []cluster.VMID{planeB}
				in.answer(unreachable, planeB)
			},
		},
	})
}

func TestDiffOfSecurityGroups(t *testing.T) {
	runDiffCases(t, newInput, []diffCase{
		{
			name:  "the LBU does not admit the nodes",
			given: func(in *input) { in.closePort("sg-lbu", apiPort) },
			want: []string{
				"create security group k8s-api-demo",
				"allow tcp 6443 from 127.1.1.0/24 on (new group), after 1",
				"attach (new group) on LBU api, after 1, after 2",
			},
		},
		{
			name:  "the control planes do not admit the LBU",
			given: func(in *input) { in.closePort("sg-plane", apiPort) },
			want:  []string{"allow tcp 6443 from sg-lbu on sg-plane"},
		},
		{
			name:  "a kubelet does not admit the control planes",
			given: func(in *input) { in.closePort("sg-worker", kubeletPort) },
			want:  []string{"allow tcp 10250 from sg-plane on sg-worker"},
		},
		{
			name: "etcd is closed, and another VM carries the group of the control planes",
			given: func(in *input) {
				in.closePort("sg-plane", etcdClientPort)
				in.addVM(otherVM, "sg-plane")
				in.vm(otherVM).Tags = cluster.NewIdentity("another").Tags()
			},
			wantProblem: "it has no security group that only control planes carry",
		},
		{
			name:  "our group admits a used range, a wider one and an unused one",
			given: func(in *input) { in.addAPIGroup("127.1.1.0/24", "127.1.0.0/16", "127.9.9.0/24") },
			want:  []string{"withdraw tcp 6443 from 127.9.9.0/24 on sg-api"},
		},
		{
			name: "our group admits an unused range, and the subnet of a node is not known",
			given: func(in *input) {
				in.addAPIGroup("127.9.9.0/24")
				in.vm(workerVM).Subnet = "subnet-new"
			},
		},
	})
}

func TestDiffOfTheFloatingIP(t *testing.T) {
	runDiffCases(t, newFloatingInput, []diffCase{
		{
			name:  "the holder has the auto-attach tag",
			given: func(in *input) { in.vm(planeA).Tags[autoAttachTag] = "127.2.0.100" },
		},
		{
			name: "the holder has the auto-attach tag, and fails",
			given: func(in *input) {
				in.vm(planeA).Tags[autoAttachTag] = "127.2.0.100"
				in.fail(planeA)
			},
			want: []string{
				"move public IP 127.2.0.100 from i-0000000a to i-0000000b (127.1.1.102)",
				"remove tag osc.fcu.eip.auto-attach=127.2.0.100 from i-0000000a, after 1",
			},
		},
		{
			name:  "a worker has the auto-attach tag",
			given: func(in *input) { in.vm(workerVM).Tags[autoAttachTag] = "127.2.0.100" },
		},
		{
			name: "the holder fails, and no other is ready",
			given: func(in *input) {
				in.fail(planeA)
				in.answer(notReady, planeB, planeC)
			},
			wantProblem: "no other control plane can take it",
		},
		{
			name:        "the IP does not exist",
			given:       func(in *input) { in.options.ip = "127.2.0.200" },
			wantProblem: "osc-ccm never allocates one",
		},
	})
}
