package cloud

import (
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
)

// trimInformers drops the bulky fields that no controller reads. It is safe for the upstream node controller,
// which updates Nodes from its cache: the API server keeps absent managed fields, and ignores the status.
func trimInformers(factory informers.SharedInformerFactory) {
	trim := func(object any) (any, error) {
		switch o := object.(type) {
		case *v1.Node:
			o.ManagedFields = nil
			o.Status.Images = nil
			o.Status.VolumesAttached = nil
			o.Status.VolumesInUse = nil
		case *v1.Service:
			o.ManagedFields = nil
		}
		return object, nil
	}
	utilruntime.Must(factory.Core().V1().Nodes().Informer().SetTransform(trim))
	utilruntime.Must(factory.Core().V1().Services().Informer().SetTransform(trim))
}
