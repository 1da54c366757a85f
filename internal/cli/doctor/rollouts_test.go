package doctor_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// rolloutAdvice examines the Service with two pods of one owner, and returns what doctor says of them.
func (c *healthyCluster) rolloutAdvice(kind, podSpec string, minReady int32) (advice []string) {
	object := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	surge := appsv1.DaemonSetUpdateStrategy{
		RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromInt32(0))},
	}
	client := fake.NewClientset(
		&appsv1.ReplicaSet{ObjectMeta: object, Spec: appsv1.ReplicaSetSpec{MinReadySeconds: minReady}},
		&appsv1.DaemonSet{ObjectMeta: object, Spec: appsv1.DaemonSetSpec{UpdateStrategy: surge}},
	)
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: "web", Controller: new(true)}
	for _, name := range []string{"web-1", "web-2"} {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, Labels: c.service.Spec.Selector,
			OwnerReferences: []metav1.OwnerReference{owner},
		}}
		require.NoError(c, yaml.UnmarshalStrict([]byte(podSpec), &pod.Spec))
		require.NoError(c, client.Tracker().Add(pod))
	}

	request := c.request
	request.Cluster = c.kube()
	request.Cluster.Client = client
	report, err := doctor.Examine(c.Context(), c.Inventory(), request)
	require.NoError(c, err)
	for _, line := range append(report.Warnings, report.Notes...) {
		if strings.Contains(line, "rollout") {
			advice = append(advice, line)
		}
	}
	return advice
}

func TestPodsThatEndBeforeTheLBUNoticesAreNamedWithTheValuesToSet(t *testing.T) {
	withHealthyCluster(t, public, func(c *healthyCluster) {
		c.service.Spec.Selector = map[string]string{"app": "web"}
		assert.Empty(c, c.rolloutAdvice("ReplicaSet", "{}", 0), "the Cluster policy forwards to other nodes")

		c.service.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		c.service.Spec.HealthCheckNodePort = nodePort + 1
		c.Cloud.EditLoadBalancer(c.web.Name, func(lb *simulator.LoadBalancer) {
			lb.Check.Interval, lb.Check.HealthyThreshold, lb.Check.UnhealthyThreshold = 5, 2, 3
		})
		hook := func(text string) string { return "containers: [{lifecycle: {preStop: " + text + "}}]" }
		enough := hook("{sleep: {seconds: 18}}")
		for _, test := range []struct {
			kind, pod string
			minReady  int32
			want      string
		}{
			{"ReplicaSet", enough, 10, ""},
			{"ReplicaSet", "{}", 0, "set a preStop sleep of 18 s (it has 0 s), and minReadySeconds to 10 (it has 0)"},
			{"ReplicaSet", enough, 9, "a rollout of ReplicaSet web can fail requests; set minReadySeconds to 10"},
			{"ReplicaSet", hook("{sleep: {seconds: 17}}"), 10, "(it has 17 s)"},
			{"ReplicaSet", hook("{exec: {command: [/bin/sh, -c, sleep 5]}}"), 10, "(it has 5 s)"},
			{"ReplicaSet", hook("{exec: {command: [sleep, '20']}}"), 10, ""},
			{"ReplicaSet", hook("{exec: {command: [/wait-shutdown]}}"), 10, ""},
			{"ReplicaSet", enough + "\nterminationGracePeriodSeconds: 10", 10, "Seconds above 18 (it has 10)"},
			{"DaemonSet", "{}", 0, ""},
			{"StatefulSet", enough, 0, "its pods were not checked"},
		} {
			advice := c.rolloutAdvice(test.kind, test.pod, test.minReady)
			if test.want == "" {
				assert.Empty(c, advice, test.pod)
			} else if assert.Len(c, advice, 1, test.pod) {
				assert.Contains(c, advice[0], test.want)
			}
		}
	})
}
