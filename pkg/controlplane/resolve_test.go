package controlplane

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

func TestResolveFindsTheRoleOfAVM(t *testing.T) {
	roleOf := func(target targetState) string {
		vm, isMember := target.member(otherVM)
		switch {
		case !isMember:
			return "not a member"
		case vm.controlPlane:
			return "control plane"
		case vm.worker:
			return "worker"
		default:
			return "member"
		}
	}
	for _, tc := range []struct {
		name  string
		given func(*input)
		want  string
	}{
		{"nothing marks it", func(in *input) { in.addVM(otherVM) }, "not a member"},
		{"the group of control planes", func(in *input) { in.addVM(otherVM, "sg-plane") }, "control plane"},
		{"the group of workers", func(in *input) { in.addVM(otherVM, "sg-worker") }, "worker"},
		{"a Node", func(in *input) { in.addNode(otherVM, "sg-other") }, "worker"},
		{"a Node with the label", func(in *input) {
			in.addNode(otherVM, "sg-other")
			in.node(otherVM).Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		}, "control plane"},
		{"only the cluster's tag", func(in *input) {
			in.addVM(otherVM)
			in.vm(otherVM).Tags = in.actual.cloud.Cluster.Tags()
		}, "member"},
		{"an API server that answers", func(in *input) {
			in.addVM(otherVM)
			in.answer(anonymous, otherVM)
		}, "control plane"},
		{"our group, and the tag of another cluster", func(in *input) {
			in.addVM(otherVM, "sg-plane")
			in.vm(otherVM).Tags = cluster.NewIdentity("another").Tags()
		}, "not a member"},
		{"a Node in another Net", func(in *input) {
			in.addNode(otherVM, "sg-plane")
			in.vm(otherVM).Net = "vpc-2"
		}, "not a member"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			in := newInput()
			tc.given(in)
			require.Equal(t, tc.want, roleOf(in.resolve()))
		})
	}
}

func TestResolveFindsTheLBU(t *testing.T) {
	for _, tc := range []struct {
		name        string
		given       func(*input)
		wantPort    outscale.Port
		wantProblem string
	}{
		{"by its name", func(*input) {}, apiPort, ""},
		{"with a listener on another port", func(in *input) { in.lbu().Listeners[0].Port = 443 }, 443, ""},
		{"not if it is absent", func(in *input) { in.options.lbu = "other" }, apiPort, "it does not exist"},
		{"not if it is a Service's", func(in *input) {
			in.lbu().Tags = cluster.Tags{cluster.TagService: "web"}
		}, apiPort, "it belongs to a Service"},
		{"not if it is in another Net", func(in *input) {
			in.lbu().Net = "vpc-2"
		}, apiPort, "it belongs to another cluster or Net"},
		{"not by auto without the tag of Cluster API", func(in *input) {
			in.options.lbu = autoLBU
		}, apiPort, "--control-plane-lb=auto needs one LBU tagged Name=<LBU name>-<cluster UID> " +
			"for cluster demo, and found 0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			in := newInput()
			tc.given(in)
			target := in.resolve()
			require.Equal(t, tc.wantProblem, target.notFound.Problem)
			require.Equal(t, tc.wantProblem == "", target.lbu != nil)
			require.Equal(t, tc.wantPort, target.endpoint.Port)
		})
	}
}

func TestResolveDecidesWhereTheFloatingIPGoes(t *testing.T) {
	describe := func(ip *floatingIPTarget) string {
		switch {
		case ip.foreignHolder != "":
			return "is left on " + ip.foreignHolder
		case ip.whyMove == "":
			return "stays"
		case len(ip.candidates) == 0:
			return "has nowhere to go"
		default:
			return "goes to " + ip.candidates[0].name()
		}
	}
	for _, tc := range []struct {
		name  string
		given func(*input)
		want  string
	}{
		{"the holder is healthy", func(*input) {}, "stays"},
		{"the holder has failed only once", func(in *input) { in.answer(unreachable, planeA) }, "stays"},
		{"the holder answers without a token", func(in *input) { in.answer(anonymous, planeA) }, "stays"},
		{"the holder keeps failing", func(in *input) { in.fail(planeA) }, "goes to node-b"},
		{"the holder is cordoned", func(in *input) { in.cordon(planeA) }, "goes to node-b"},
		{"the holder is gone", func(in *input) { in.terminate(planeA) }, "goes to node-b"},
		{"all are cordoned", func(in *input) { in.cordon(planeA, planeB, planeC) }, "stays"},
		{"all are cordoned, and the holder fails", func(in *input) {
			in.cordon(planeA, planeB, planeC)
			in.fail(planeA)
		}, "goes to node-b"},
		{"the first choice is cordoned too", func(in *input) { in.cordon(planeA, planeB) }, "goes to node-c"},
		{"the cloud has refused the first choice", func(in *input) {
			in.fail(planeA)
			in.facts.refusedIP = sets.New(planeB)
		}, "goes to node-c"},
		{"the first choice has no free private IP", func(in *input) {
			in.fail(planeA)
			nic := &in.vm(planeB).NICs[0]
			nic.Addresses = nic.Addresses[:1]
		}, "goes to node-c"},
		{"the others answer only without a token", func(in *input) {
			in.fail(planeA)
			in.answer(anonymous, planeB, planeC)
		}, "has nowhere to go"},
		{"a guard sees a running holder fail", func(in *input) {
			in.actual.nodesListed = false
			in.fail(planeA)
		}, "stays"},
		{"a worker holds it", func(in *input) {
			in.ip().VM = workerVM
		}, "is left on i-0000000d, which is not known as a control plane of this cluster"},
		{"an LBU holds it", func(in *input) { in.lbu().PublicIP = in.ip().Address }, "is left on LBU api"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			in := newFloatingInput()
			tc.given(in)
			require.Equal(t, tc.want, describe(in.resolve().floatingIP))
		})
	}
}
