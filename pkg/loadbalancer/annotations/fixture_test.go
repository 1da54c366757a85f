package annotations

import (
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// The keys are spelled out, so that a change to the parser's constants fails the tests.
const (
	osc       = "service.beta.kubernetes.io/osc-load-balancer-"
	aws       = "service.beta.kubernetes.io/aws-load-balancer-"
	rangesKey = "service.beta.kubernetes.io/load-balancer-source-ranges"

	uid    = "01234567-89ab-cdef-0123-456789abcdef"
	digits = "0123456789abcdef0123456789abcdef"
	orn    = "orn:ows:idauth::012345678910:server-certificate/Web"
)

// keys are annotations. A key with neither a slash nor "balancer" in it is a suffix in v1's spelling.
type keys map[string]string

func service(annotations keys, edits ...func(*v1.ServiceSpec)) *v1.Service {
	s := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: uid, Annotations: map[string]string{}},
		Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{
			{Name: "http", Protocol: v1.ProtocolTCP, Port: 80, NodePort: 30080},
			{Name: "https", Protocol: v1.ProtocolTCP, Port: 443, NodePort: 30443},
		}},
	}
	for key, value := range annotations {
		if !strings.Contains(key, "/") && !strings.Contains(key, "balancer") {
			key = osc + key
		}
		s.Annotations[key] = value
	}
	for _, edit := range edits {
		if edit != nil {
			edit(&s.Spec)
		}
	}
	return s
}

func diff[T any](want, got T) string {
	return cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(model.PublicIP{}, everyone))
}
