package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// The bed has no kubelet, so only osc-ccm can end a hold here. The lab has the rest.
func TestADrainOfAnEmptyNodeWaitsUntilTheNodeIsOutOfEveryLBU(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{})
	s.startDeploymentControllers()
	s.mustRun("kubectl", "apply", "--server-side", "--filename=../../deploy/osc-ccm.yaml")
	workers := s.joinWorkers(3)
	controlPlane := s.join(testbed.NodeSpec{ControlPlane: true, Edit: func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "any", Effect: corev1.TaintEffectNoSchedule})
	}})
	s.start(testbed.Command{Args: []string{"--drain-hold"}})
	s.createService("web")
	lbu := s.awaitLBU("web")
	s.awaitPages(testbed.Request{Host: lbu.DNSName, Port: 80}, workers...)
	s.awaitHoldsOn(controlPlane, workers[0], workers[1], workers[2])

	t.Log("The drain ends after the unlink, and leaves no pod that waits for a node.")
	s.drain(workers[0])
	lbu, _ = s.Cloud.LoadBalancer(lbu.Name)
	assert.ElementsMatch(t, []string{workers[1].VM.ID, workers[2].VM.ID}, lbu.BackendIDs())
	s.mustRun("kubectl", "wait", "node/"+workers[0].Name, "--for=condition=RemovedFromLoadBalancers", "--timeout=0")
	s.awaitHoldsOn(controlPlane, workers[1], workers[2])

	t.Log("The node gets a pod again when it returns.")
	s.mustRun("kubectl", "uncordon", workers[0].Name)
	s.awaitHoldsOn(controlPlane, workers[0], workers[1], workers[2])

	t.Log("A dead node does not block its drain.")
	s.must(s.Halt(s.ctx, workers[1]))
	s.drain(workers[1])
	s.awaitHoldsOn(controlPlane, workers[0], workers[2])

	t.Log("osc-ccm can run no pod of its choice.")
	for _, request := range [][]string{
		{"create", "pods"},
		{"patch", "pods"},
		{"update", "pods"},
		{"create", "deployments"},
		{"patch", "deployments/osc-ccm-drain-hold"},
		{"update", "deployments/osc-ccm-drain-hold"},
	} {
		account := "--as=system:serviceaccount:kube-system:" + chartAccount
		answer, _ := s.runTool("kubectl", "auth", "can-i", request[0], request[1], account)
		assert.Equal(t, "no", answer, request)
	}
}

func (s *scene) drain(node testbed.Node) {
	s.t.Helper()
	s.mustRun("kubectl", "drain", node.Name, "--ignore-daemonsets", "--timeout="+patience.String())
}

// startDeploymentControllers runs the part of kube-controller-manager that makes the pods of a Deployment.
func (s *scene) startDeploymentControllers() {
	program, err := testbed.Tool("kube-controller-manager")
	if errors.Is(err, os.ErrNotExist) {
		s.t.Skip("kube-controller-manager comes only from conda-forge: put micromamba on the PATH")
	}
	s.must(err)
	_, err = s.StartProgram(program, []string{
		"--kubeconfig=" + s.Kubeconfig,
		"--controllers=deployment,replicaset",
		"--leader-elect=false",
		"--secure-port=0",
	}, nil, nil)
	s.must(err)
}

// awaitHoldsOn waits until each of these nodes has one pod that holds a drain, and there is no other such pod.
func (s *scene) awaitHoldsOn(nodes ...testbed.Node) {
	s.t.Helper()
	var want []string
	for _, node := range nodes {
		want = append(want, node.Name)
	}
	slices.Sort(want)
	s.await(func() error {
		options := metav1.ListOptions{LabelSelector: "app=osc-ccm-drain-hold"}
		pods, err := s.Client.CoreV1().Pods(metav1.NamespaceSystem).List(s.ctx, options)
		if err != nil {
			return err
		}
		var got []string
		for _, pod := range pods.Items {
			got = append(got, pod.Spec.NodeName)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("the pods are on %q, and should be on %q", got, want)
		}
		return nil
	})
}
