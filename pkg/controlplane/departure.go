package controlplane

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	authentication "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// Resign sets the endpoint's conditions to Unknown, for a time in which nobody may refresh them.
// A leader calls it after the context of Start has ended.
func Resign(ctx context.Context, client kubernetes.Interface, reason, message string) error {
	ctx, cancel := context.WithTimeout(ctx, controller.BriefReadWait)
	defer cancel()
	current, err := client.CoreV1().Services(metav1.NamespaceSystem).Get(ctx, serviceName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	var last status
	for _, kind := range conditionTypes {
		if slices.ContainsFunc(current.Status.Conditions, func(c metav1.Condition) bool { return c.Type == kind }) {
			last.conditions = append(last.conditions, unknown(kind, reason, message))
		}
	}
	annotations := map[string]string{}
	maps.Copy(annotations, ours(current.Annotations))
	maps.Copy(annotations, last.annotations())
	return (&statusService{kube: client}).apply(ctx, current, annotations, last.conditions)
}

// adopt makes our ServiceAccount the Service's owner, so that the garbage collector removes the Service with the rest
// of the installation. Resign cannot be relied on for that, because the pod's rights go at the same moment as the pod.
// It is a write of its own, as some clusters refuse it.
func (s *statusService) adopt(ctx context.Context) {
	service := s.subject.Load()
	if service.UID == s.adopted || len(service.OwnerReferences) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	err := s.setOwner(ctx, service)
	if err == nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		s.adopted = service.UID
		if err != nil {
			klog.FromContext(ctx).Info("The Service will outlive an uninstallation", "service", klog.KObj(service), "reason", err)
		}
	}
}

func (s *statusService) setOwner(ctx context.Context, service *v1.Service) error {
	review, err := s.kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authentication.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	self := review.Status.UserInfo
	// An owner must be in the same namespace. The namespace is empty for a user who is no ServiceAccount.
	namespace, name, _ := serviceaccount.SplitUsername(self.Username)
	if namespace != service.Namespace || self.UID == "" {
		return nil
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ServiceAccount", Name: name, UID: types.UID(self.UID)}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {OwnerReferences: []metav1.OwnerReference{owner}}})
	if err == nil {
		_, err = s.kube.CoreV1().Services(service.Namespace).Patch(ctx, service.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}
