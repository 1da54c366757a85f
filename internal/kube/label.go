package kube

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// Label sets labels on a Node and leaves its others alone.
func Label(ctx context.Context, kube kubernetes.Interface, name string, labels map[string]string) error {
	return Patch(ctx, kube, name, metav1.ObjectMeta{Labels: labels})
}

// Patch sets labels and annotations on a Node in one write, and leaves its others alone.
func Patch(ctx context.Context, kube kubernetes.Interface, name string, changes metav1.ObjectMeta) error {
	if len(changes.Labels)+len(changes.Annotations) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": changes})
	if err != nil {
		return err
	}
	_, err = kube.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
