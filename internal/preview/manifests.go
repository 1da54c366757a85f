package preview

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ParseManifests returns the LoadBalancer Services in YAML or JSON documents, lists included. It skips other objects.
func ParseManifests(data []byte) ([]*v1.Service, error) {
	var services []*v1.Service
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), len(data)+1)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			services, err = appendServices(services, document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
	if len(services) == 0 {
		return nil, errors.New("it holds no Service of type LoadBalancer")
	}
	return services, nil
}

// decoder refuses a misspelt field, as kubectl does: dropping it would show a plan for another Service.
var decoder = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()

func appendServices(services []*v1.Service, document []byte) ([]*v1.Service, error) {
	var header metav1.TypeMeta
	if len(document) > 0 && json.Unmarshal(document, &header) != nil {
		return nil, errors.New("it is not a Kubernetes object")
	}
	if !slices.Contains([]string{"Service", "ServiceList", "List"}, header.Kind) || strings.Contains(header.APIVersion, "/") {
		return services, nil
	}
	object, _, err := decoder.Decode(document, new(v1.SchemeGroupVersion.WithKind(header.Kind)), nil)
	items := []runtime.Object{object}
	if err == nil && meta.IsListType(object) {
		items, err = meta.ExtractList(object)
	}
	for _, item := range items {
		if err != nil {
			return nil, err
		}
		switch item := item.(type) {
		case *v1.Service:
			services, err = appendService(services, item)
		case *runtime.Unknown:
			services, err = appendServices(services, item.Raw)
		}
	}
	return services, err
}

func appendService(services []*v1.Service, service *v1.Service) ([]*v1.Service, error) {
	switch service.Spec.Type {
	case v1.ServiceTypeLoadBalancer:
	case "", v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeExternalName:
		return services, nil
	default:
		return nil, fmt.Errorf("spec.type: %+q is not LoadBalancer, NodePort, ClusterIP or ExternalName", service.Spec.Type)
	}
	if service.Name == "" {
		return nil, errors.New("the Service has no metadata.name")
	}
	service.Namespace = cmp.Or(service.Namespace, metav1.NamespaceDefault)
	return append(services, service), nil
}

// firstStandInPort is the start of the default node port range.
const firstStandInPort = 30000

// asApplied completes manifests as the API server would: from the Service that exists, or else with stand-ins.
func asApplied(cloud inventory.Snapshot, manifests, live []*v1.Service) (services []*v1.Service, notes []string) {
	for n, manifest := range manifests {
		service, existing := manifest.DeepCopy(), manifest
		if i := slices.IndexFunc(live, func(s *v1.Service) bool { return s.Namespace == service.Namespace && s.Name == service.Name }); i >= 0 {
			existing = live[i]
		}
		service.UID, service.Status = existing.UID, existing.Status
		if service.UID == "" && live == nil {
			service.UID = taggedUID(cloud, service)
		}
		guessed := service.UID == ""
		service.UID = cmp.Or(service.UID, types.UID(fmt.Sprintf("%08x-0000-0000-0000-000000000000", n)))

		next := int32(firstStandInPort)
		standIn := func(port *int32) {
			for ; *port == 0; next++ {
				if !usesNodePort(service, next) && !usesNodePort(existing, next) {
					*port, guessed = next, true
				}
			}
		}
		for i := range service.Spec.Ports {
			port := &service.Spec.Ports[i]
			if j := slices.IndexFunc(existing.Spec.Ports, func(p v1.ServicePort) bool { return p.Name == port.Name }); j >= 0 {
				port.NodePort = cmp.Or(port.NodePort, existing.Spec.Ports[j].NodePort)
			}
			if allocate := service.Spec.AllocateLoadBalancerNodePorts; allocate == nil || *allocate {
				standIn(&port.NodePort)
			}
		}
		if service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
			service.Spec.HealthCheckNodePort = cmp.Or(service.Spec.HealthCheckNodePort, existing.Spec.HealthCheckNodePort)
			standIn(&service.Spec.HealthCheckNodePort)
		}
		if guessed {
			notes = append(notes, fmt.Sprintf("Service %s/%s has stand-ins for the UID or the node ports that the API server will assign.", service.Namespace, service.Name))
		}
		services = append(services, service)
	}
	return services, notes
}

func usesNodePort(service *v1.Service, port int32) bool {
	return service.Spec.HealthCheckNodePort == port || slices.ContainsFunc(service.Spec.Ports, func(p v1.ServicePort) bool { return p.NodePort == port })
}

// taggedUID finds a Service's UID on its LBU, for when the cluster cannot be asked.
func taggedUID(cloud inventory.Snapshot, service *v1.Service) types.UID {
	lbus := cloud.LBUs.Where(func(l *outscale.LBU) bool {
		return cloud.Cluster.Owns(l.Tags) && l.Tags[cluster.TagNamespace] == service.Namespace && l.Tags[cluster.TagService] == service.Name
	})
	if len(lbus) == 0 {
		return ""
	}
	return types.UID(lbus[0].Tags[cluster.TagServiceUID])
}
