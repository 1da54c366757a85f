package main

import (
	"errors"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// installGuard follows docs/guides/guard.md on the disk of a control plane that is off.
func (l *lab) installGuard(n *node) error {
	shipped, err := os.ReadFile(filepath.Join(l.Release.Deploy, "guard", "static-pod.yaml"))
	if err != nil {
		return err
	}
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict(shipped, &pod); err != nil {
		return err
	}
	pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, l.endpointVariables()...)
	manifest, err := yaml.Marshal(pod)
	if err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(l.nodeFile(n, "/etc/osc-ccm/guard"), 0o750),
		os.WriteFile(l.nodeFile(n, "/etc/osc-ccm/guard/access_key"), []byte(l.guardKey.AccessKey), 0o640),
		os.WriteFile(l.nodeFile(n, "/etc/osc-ccm/guard/secret_key"), []byte(l.guardKey.SecretKey), 0o640),
		os.MkdirAll(l.nodeFile(n, "/etc/kubernetes/manifests"), 0o755),
		os.WriteFile(l.nodeFile(n, "/etc/kubernetes/manifests/osc-ccm-guard.yaml"), manifest, 0o600),
	)
}

// endpointVariables point osc-ccm at the lab's cloud.
func (l *lab) endpointVariables() []corev1.EnvVar {
	api := "http://" + l.apiAddress().String()
	return []corev1.EnvVar{
		{Name: "OSC_ENDPOINT_API", Value: api + "/api/v1"},
		{Name: "OSC_ENDPOINT_LBU", Value: api},
		{Name: "OSC_ENDPOINT_METADATA", Value: api},
	}
}
