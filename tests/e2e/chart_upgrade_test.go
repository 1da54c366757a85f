package e2e

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestAChartUpgradeWithAWrongKeyReplacesNoPod(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{})
	local := s.serveLocalAPI()
	s.putKeys(v1Layout, s.Cloud.Credentials())
	s.mustRun("kubectl", "create", "secret", "generic", "wrong",
		"--from-literal=access_key="+s.Cloud.Credentials().AccessKey, "--from-literal=secret_key=WRONG")
	s.mustRun("helm", slices.Concat([]string{"install", "osc-ccm", chartDir}, s.bedValues(local))...)
	s.mustRun(
		"kubectl",
		"patch",
		"daemonset",
		chartDaemonSet,
		"--subresource=status",
		`--patch={"status": {"numberReady": 1}}`,
	)
	generation := func() string {
		return s.mustRun("kubectl", "get", "daemonset", chartDaemonSet, "--output=jsonpath={.metadata.generation}")
	}
	upgrade := []string{"upgrade", "osc-ccm", chartDir, "--reset-then-reuse-values"}

	t.Log("The preflight fails, and the DaemonSet stays as it was.")
	result, err := s.runWithPreflight(append(upgrade, "--set=oscSecretName=wrong", "--wait")...)
	require.Error(t, err)
	assert.Contains(t, result.Stderr, "refuse")
	assert.Equal(t, "1", generation())

	t.Log("With the right key, the upgrade goes ahead.")
	_, err = s.runWithPreflight(append(upgrade, "--set=oscSecretName=osc-secret,verbose=3")...)
	s.must(err)
	assert.Equal(t, "2", generation())

	t.Log("Without the preflight, the first new pod lives but is not ready, which stops the rollout.")
	s.mustRun("helm", append(upgrade, "--set=oscSecretName=wrong,preflight=false")...)
	ccm := s.preparePod(chartDaemonSet)
	ccm.start()
	container := ccm.spec.Containers[0]
	ccm.awaitProbe(container.LivenessProbe)
	s.await(func() error {
		_, err := s.runTool("kubectl", "wait", "events", "--field-selector=reason=CloudUnreachable", "--timeout=0",
			"--for=jsonpath={.involvedObject.uid}="+podFields["metadata.uid"])
		return err
	})
	_, err = ccm.get(container.ReadinessProbe.HTTPGet.Path, "")
	assert.ErrorContains(t, err, "/readyz answers 5")
}

// runWithPreflight runs helm, and plays the kubelet and the Job controller for its hook. It returns what the hook's pod
// did, and helm's error.
func (s *scene) runWithPreflight(args ...string) (testbed.Result, error) {
	done := make(chan error, 1)
	go func() {
		_, err := s.runTool("helm", args...)
		done <- err
	}()

	jobs := s.Client.BatchV1().Jobs(metav1.NamespaceSystem)
	var job *batchv1.Job
	s.await(func() (err error) {
		if job, err = jobs.Get(
			s.ctx,
			"osc-ccm-preflight",
			metav1.GetOptions{},
		); err == nil &&
			job.Status.StartTime != nil {
			err = errors.New("the Job is still that of the last upgrade")
		}
		return err
	})
	hook := s.newPod(job.Spec.Template.Spec)
	hook.start()
	result, err := hook.Wait(s.ctx)
	s.must(err)

	now := metav1.Now()
	job.Status = batchv1.JobStatus{StartTime: &now, Failed: 1}
	outcome := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	if result.ExitCode == 0 {
		job.Status = batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1}
		outcome = []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
	}
	for _, kind := range outcome {
		job.Status.Conditions = append(
			job.Status.Conditions,
			batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue},
		)
	}
	_, err = jobs.UpdateStatus(s.ctx, job, metav1.UpdateOptions{})
	s.must(err)
	return result, <-done
}
