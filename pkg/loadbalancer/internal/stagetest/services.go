package stagetest

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Service returns a LoadBalancer Service in the namespace shop. Its node port is 30000 above its port. The annotations
// are pairs of a suffix and a value. The one named web owns the fixture's LBU.
func Service(name string, port int32, annotations ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID("uid-" + name)},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{ServicePort(port)}},
	}
	if name == "web" {
		service.UID = types.UID(UID)
	}
	for i := 0; i < len(annotations); i += 2 {
		key := "service.beta.kubernetes.io/osc-load-balancer-" + annotations[i]
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, annotations[i+1])
	}
	return service
}

// ServicePort returns a TCP port whose node port is 30000 higher.
func ServicePort(port int32) v1.ServicePort {
	return v1.ServicePort{Name: fmt.Sprint("p", port), Protocol: v1.ProtocolTCP, Port: port, NodePort: 30000 + port}
}
