package controlplane

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

func TestResignOutlastsAWriteThatWasUnderWay(t *testing.T) {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue}
	owned := `{"f:status": {"f:conditions": {"k:{\"type\":\"Ready\"}": {".": {}, "f:type": {}, "f:status": {}}}}}`
	service := v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem,
			Name:      serviceName,
			ManagedFields: []metav1.ManagedFieldsEntry{{
				Manager:     kube.FieldManager,
				Operation:   metav1.ManagedFieldsOperationApply,
				Subresource: "status",
				FieldsV1:    &metav1.FieldsV1{Raw: []byte(owned)},
			}},
		},
		Status: v1.ServiceStatus{Conditions: []metav1.Condition{ready}},
	}
	client := fake.NewClientset()
	client.PrependReactor("list", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &v1.ServiceList{Items: []v1.Service{service}}, nil
	})
	conflicted := false
	client.PrependReactor("patch", "services", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if !conflicted {
			conflicted = true
			return true, nil, apierrors.NewConflict(v1.Resource("services"), serviceName, errors.New("it has changed"))
		}
		return true, &service, json.Unmarshal(action.(clienttesting.PatchAction).GetPatch(), &service)
	})

	require.NoError(t, Resign(t.Context(), client, "ControllerStopped", "osc-ccm has stopped"))
	assert.Equal(t, metav1.ConditionUnknown, service.Status.Conditions[0].Status)
	assert.Contains(t, service.Annotations[conditionsAnnotation], "Unknown")
}
