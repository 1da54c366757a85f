package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// awaitNodeObject waits until a Node is as wanted, and returns it.
func (s *scene) awaitNodeObject(node testbed.Node, wanted func(*corev1.Node) bool) (object *corev1.Node) {
	s.t.Helper()
	s.await(func() (err error) {
		if object, err = s.Client.CoreV1().
			Nodes().
			Get(s.ctx, node.Name, metav1.GetOptions{}); err == nil &&
			!wanted(object) {
			err = fmt.Errorf("node %s has labels %v, taints %v and conditions %v",
				node.Name, object.Labels, object.Spec.Taints, object.Status.Conditions)
		}
		return err
	})
	return object
}

func (s *scene) awaitNodeGone(node testbed.Node) {
	s.t.Helper()
	s.await(func() error {
		_, err := s.Client.CoreV1().Nodes().Get(s.ctx, node.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("node %s still exists", node.Name))
	})
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func isInitialized(node *corev1.Node) bool {
	return !hasTaint(node, cloudproviderapi.TaintExternalCloudProvider) && len(node.Status.Addresses) > 0
}

func hasLabel(key, value string) func(*corev1.Node) bool {
	return func(node *corev1.Node) bool { return node.Labels[key] == value }
}

func TestNodesAreInitializedLabelledTaintedAndDeletedAsTheirVMsGo(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	spec := s.Cluster.Worker(0)
	spec.Tags = s.Cluster.Tags("team/name", "shop", "OscK8sRole/gpu", "")
	worker := s.join(testbed.NodeSpec{VM: &spec, NoProviderID: true})
	doomed := s.join(testbed.NodeSpec{})
	foreign := s.join(
		testbed.NodeSpec{
			Name: "elsewhere",
			Edit: func(node *corev1.Node) { node.Spec.ProviderID = "gce://project/zone/elsewhere" },
		},
	)
	s.must(s.Terminate(s.ctx, foreign))

	withLabels := func(labels string) testbed.Command {
		return testbed.Command{Args: []string{"--node-monitor-period=200ms", "--extra-node-labels=" + labels}}
	}
	ccm := s.start(withLabels(`team={{ index .Tags "team/name" }}, absent={{ .Tags.absent }},tier=gold,`))
	node := s.awaitNodeObject(worker, isInitialized)
	assert.Equal(t, "aws:///eu-west-2a/"+worker.VM.ID, node.Spec.ProviderID)
	assert.Equal(
		t,
		corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: worker.VM.IP().String()},
		node.Status.Addresses[0],
	)
	assert.Subset(t, node.Labels, map[string]string{
		corev1.LabelTopologyZone:       "eu-west-2a",
		corev1.LabelTopologyRegion:     "eu-west-2",
		corev1.LabelInstanceTypeStable: worker.VM.Type,
		"topology.outscale.com/net":    s.Cluster.NetID,
		"role.outscale.com/gpu":        "",
		"team":                         "shop",
		"tier":                         "gold",
	})
	assert.NotContains(t, node.Labels, "absent")

	s.awaitNodeObject(
		worker,
		func(node *corev1.Node) bool { return node.Annotations["osc-ccm/extra-labels"] == "team=shop,tier=gold" },
	)
	ccm.Kill()
	s.start(withLabels("tier=silver"))
	s.awaitNodeObject(worker, hasLabel("tier", "silver"))

	s.must(s.Terminate(s.ctx, doomed))
	s.awaitNodeGone(doomed)
	s.must(s.Stop(s.ctx, worker))
	s.awaitNodeObject(
		worker,
		func(node *corev1.Node) bool { return hasTaint(node, cloudproviderapi.TaintNodeShutdown) },
	)
	s.must(s.Boot(s.ctx, worker))
	s.awaitNodeObject(
		worker,
		func(node *corev1.Node) bool { return !hasTaint(node, cloudproviderapi.TaintNodeShutdown) },
	)

	node, err := s.Client.CoreV1().Nodes().Get(s.ctx, foreign.Name, metav1.GetOptions{})
	require.NoError(t, err, "the Node of another provider stays, though it is not Ready")
	assert.False(t, hasTaint(node, cloudproviderapi.TaintNodeShutdown))
}

func TestTheLabelerCopiesThePlacementAndWaitsForSIGTERMAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	nodes := s.joinWorkers(2)
	kubeconfig := s.kubeconfigOf(labelerAccount, "labeler.enabled=true")
	placement := func(vm simulator.VM) map[string]string {
		return map[string]string{
			"topology.outscale.com/cluster": vm.PlacementCluster(),
			"topology.outscale.com/server":  vm.PlacementServer(),
		}
	}
	once := func(name, vm string) testbed.Result {
		result, err := s.Run(
			s.ctx,
			testbed.Command{
				Args: []string{"labeler", "--kubeconfig", kubeconfig},
				VM:   vm,
				Env:  map[string]string{"NODE_NAME": name},
			},
		)
		s.must(err)
		return result
	}
	assert.Equal(
		t,
		testbed.Result{ExitCode: 1, Stderr: "osc-ccm: missing settings: NODE_NAME\n"},
		once("", nodes[0].VM.ID),
	)
	assert.Equal(
		t,
		testbed.Result{ExitCode: 1, Stderr: "osc-ccm: metadata placement/cluster: HTTP 404\n"},
		once(nodes[0].Name, "i-ffffffff"),
	)
	require.Zero(t, once(nodes[0].Name, nodes[0].VM.ID).ExitCode)
	assert.Subset(
		t,
		s.awaitNodeObject(nodes[0], hasLabel(corev1.LabelOSStable, "linux")).Labels,
		placement(nodes[0].VM),
	)

	binary, err := testbed.Binary()
	s.must(err)
	link := filepath.Join(t.TempDir(), "osc-labeler")
	s.must(os.Symlink(binary, link))
	labeler, err := s.StartProgram(
		link,
		[]string{"--wait", "-v=2", "--logging-format=json", "--kubeconfig", kubeconfig},
		[]string{
			"NODE_NAME=" + nodes[1].Name,
			"OSC_ENDPOINT_METADATA=" + s.Cloud.Endpoints().Metadata(nodes[1].VM.ID),
		},
		nil,
	)
	s.must(err)
	s.awaitLog(labeler, `"msg":"Labelled the node"`)
	// The Go runtime sends itself SIGURG, and the others come from a terminal or a child.
	for _, signal := range []syscall.Signal{syscall.SIGURG, syscall.SIGWINCH, syscall.SIGCHLD} {
		s.must(syscall.Kill(labeler.PID(), signal))
	}
	// Another run gives the signals time to have an effect.
	require.Zero(t, once(nodes[0].Name, nodes[0].VM.ID).ExitCode)
	assert.Subset(
		t,
		s.awaitNodeObject(nodes[1], hasLabel(corev1.LabelOSStable, "linux")).Labels,
		placement(nodes[1].VM),
	)
	select {
	case <-labeler.Exited():
		t.Fatalf("the labeler did not wait:\n%s", labeler.Logs())
	default:
		s.stopCleanly(labeler)
	}
}

// awaitLog waits until a process has logged some text.
func (s *scene) awaitLog(process *testbed.Process, text string) {
	s.t.Helper()
	s.await(func() error {
		if logs := process.Logs(); !strings.Contains(logs, text) {
			return fmt.Errorf("no %q in the log, which ends:\n%s", text, logs[max(len(logs)-2000, 0):])
		}
		return nil
	})
}

// stopCleanly sends SIGTERM, expects exit code 0, and returns the log.
func (s *scene) stopCleanly(process *testbed.Process) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	result, err := process.Stop(ctx)
	s.must(err)
	require.Zero(s.t, result.ExitCode)
	return result.Stderr
}
