package manifests

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// firstNodePort is the start of the default range of node ports.
const firstNodePort = 30000

// Applied is a manifest as the API server would store it.
type Applied struct {
	Manifest
	// StandIns is true if the UID or a node port was made up.
	StandIns bool
	// ReplacedBy is the file of a later manifest of the same Service, which wins when both are applied.
	ReplacedBy string
}

// Key returns a Service's namespace/name.
func Key(service *v1.Service) string { return service.Namespace + "/" + service.Name }

// Apply completes manifests as the API server would: from the Service that exists, or else with stand-ins.
// live is nil if the cluster is unknown.
func Apply(manifests []Manifest, live []*v1.Service) []Applied {
	existing, last, ports := map[string]*v1.Service{}, map[string]int{}, nodePorts{used: sets.New[int32](), next: firstNodePort}
	for _, service := range live {
		existing[Key(service)] = service
		ports.reserve(service)
	}
	for i, manifest := range manifests {
		last[Key(manifest.Service)] = i
		ports.reserve(manifest.Service)
	}
	applied, now := make([]Applied, len(manifests)), time.Now()
	firstWith := map[types.UID]string{}
	for i, manifest := range manifests {
		service, old := manifest.DeepCopy(), existing[Key(manifest.Service)]
		a := Applied{Manifest: Manifest{Service: service, File: manifest.File}}
		if old != nil {
			service.UID, service.CreationTimestamp, service.Status = old.UID, old.CreationTimestamp, old.Status
			service.Finalizers = lists.AppendNew(service.Finalizers, old.Finalizers...)
			keepNodePorts(service, old)
		} else {
			// The older of two Services wins a clash, and kubectl creates them in this order.
			service.CreationTimestamp = metav1.NewTime(now.Add(time.Duration(i) * time.Second))
			// A new Service gets neither the UID nor the status of an export. They are kept only as a clue to an unknown cluster.
			firstWith[service.UID] = cmp.Or(firstWith[service.UID], Key(service))
			if isCopy := firstWith[service.UID] != Key(service); isCopy || live != nil {
				service.UID, service.Status = "", v1.ServiceStatus{}
			}
		}
		a.StandIns = ports.allocate(service) || service.UID == ""
		service.UID = cmp.Or(service.UID, types.UID(fmt.Sprintf("%08x-0000-0000-0000-000000000000", i)))
		if winner := last[Key(service)]; winner != i {
			a.ReplacedBy = manifests[winner].File
		}
		applied[i] = a
	}
	return applied
}

func keepNodePorts(service, old *v1.Service) {
	for i := range service.Spec.Ports {
		port := &service.Spec.Ports[i]
		if j := slices.IndexFunc(old.Spec.Ports, func(p v1.ServicePort) bool { return p.Name == port.Name }); j >= 0 {
			port.NodePort = cmp.Or(port.NodePort, old.Spec.Ports[j].NodePort)
		}
	}
	if service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
		service.Spec.HealthCheckNodePort = cmp.Or(service.Spec.HealthCheckNodePort, old.Spec.HealthCheckNodePort)
	}
}

// nodePorts hands out node ports that no Service has.
type nodePorts struct {
	used sets.Set[int32]
	next int32
}

func (n *nodePorts) reserve(service *v1.Service) {
	n.used.Insert(service.Spec.HealthCheckNodePort)
	for _, port := range service.Spec.Ports {
		n.used.Insert(port.NodePort)
	}
}

// allocate gives a Service the node ports that it lacks, and reports whether there were any.
func (n *nodePorts) allocate(service *v1.Service) (allocated bool) {
	fill := func(port *int32) {
		for ; *port == 0; n.next++ {
			if !n.used.Has(n.next) {
				*port, allocated = n.next, true
			}
		}
	}
	if ptr.Deref(service.Spec.AllocateLoadBalancerNodePorts, true) {
		for i := range service.Spec.Ports {
			fill(&service.Spec.Ports[i].NodePort)
		}
	}
	if service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
		fill(&service.Spec.HealthCheckNodePort)
	}
	return allocated
}
