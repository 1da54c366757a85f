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

// NodePorts returns the node ports that a Service has, with that of its health check.
func NodePorts(service *v1.Service) []int32 {
	ports := lists.Map(service.Spec.Ports, func(port v1.ServicePort) int32 { return port.NodePort })
	ports = append(ports, service.Spec.HealthCheckNodePort)
	return lists.Select(ports, func(port int32) bool { return port != 0 })
}

// Apply completes manifests as the API server would: from the Service that exists, or else with stand-ins.
// live is nil if the cluster is unknown.
func Apply(manifests []Manifest, live []*v1.Service) []Applied {
	server := newAPIServer(manifests, live)
	lastIndex := map[string]int{}
	for i, manifest := range manifests {
		lastIndex[Key(manifest.Service)] = i
	}

	applied := make([]Applied, len(manifests))
	for i, manifest := range manifests {
		applied[i] = server.apply(manifest, i)
		if last := lastIndex[Key(manifest.Service)]; last != i {
			applied[i].ReplacedBy = manifests[last].File
		}
	}
	return applied
}

// apiServer fills in what the Kubernetes API server would.
type apiServer struct {
	now          time.Time
	clusterKnown bool
	// existing has the cluster's Services by namespace/name.
	existing map[string]*v1.Service
	// uidOwners has the namespace/name of the first manifest that came with each UID.
	uidOwners map[types.UID]string

	usedNodePorts sets.Set[int32]
	nextNodePort  int32
}

func newAPIServer(manifests []Manifest, live []*v1.Service) *apiServer {
	s := &apiServer{
		now:           time.Now(),
		clusterKnown:  live != nil,
		existing:      map[string]*v1.Service{},
		uidOwners:     map[types.UID]string{},
		usedNodePorts: sets.New[int32](),
		nextNodePort:  firstNodePort,
	}
	for _, service := range live {
		s.existing[Key(service)] = service
		s.usedNodePorts.Insert(NodePorts(service)...)
	}
	for _, manifest := range manifests {
		s.usedNodePorts.Insert(NodePorts(manifest.Service)...)
	}
	return s
}

// apply completes a copy of a manifest. index is its position among all manifests.
func (s *apiServer) apply(manifest Manifest, index int) Applied {
	service := manifest.DeepCopy()
	if old := s.existing[Key(service)]; old != nil {
		update(service, old)
	} else {
		s.create(service, index)
	}
	standIns := s.allocateNodePorts(service)
	if service.UID == "" {
		service.UID = types.UID(fmt.Sprintf("%08x-0000-0000-0000-000000000000", index))
		standIns = true
	}
	return Applied{Manifest: Manifest{Service: service, File: manifest.File}, StandIns: standIns}
}

func (s *apiServer) create(service *v1.Service, index int) {
	// kubectl creates Services in the order of the files, and the older of two Services wins a clash.
	service.CreationTimestamp = metav1.NewTime(s.now.Add(time.Duration(index) * time.Second))

	// A manifest that was exported has a UID and a status, which a new Service would not get. If the cluster is
	// unknown, they are kept, because that Service probably exists. A copy under another name cannot be the same one.
	if _, seen := s.uidOwners[service.UID]; !seen {
		s.uidOwners[service.UID] = Key(service)
	}
	isCopy := s.uidOwners[service.UID] != Key(service)
	if s.clusterKnown || isCopy {
		service.UID = ""
		service.Status = v1.ServiceStatus{}
	}
}

// update keeps what the API server has assigned to the Service that exists.
func update(service, old *v1.Service) {
	service.UID = old.UID
	service.CreationTimestamp = old.CreationTimestamp
	service.Status = old.Status
	service.Finalizers = lists.AppendNew(service.Finalizers, old.Finalizers...)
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

// allocateNodePorts gives a Service the node ports that it lacks, and reports whether there were any.
func (s *apiServer) allocateNodePorts(service *v1.Service) bool {
	allocated := false
	if ptr.Deref(service.Spec.AllocateLoadBalancerNodePorts, true) {
		for i, port := range service.Spec.Ports {
			if port.NodePort == 0 {
				service.Spec.Ports[i].NodePort = s.takeNodePort()
				allocated = true
			}
		}
	}
	isLocal := service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	if isLocal && service.Spec.HealthCheckNodePort == 0 {
		service.Spec.HealthCheckNodePort = s.takeNodePort()
		allocated = true
	}
	return allocated
}

func (s *apiServer) takeNodePort() int32 {
	for s.usedNodePorts.Has(s.nextNodePort) {
		s.nextNodePort++
	}
	s.usedNodePorts.Insert(s.nextNodePort)
	return s.nextNodePort
}
