package controlplane

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

const (
	serviceName      = "kube-api-endpoint"
	annotationPrefix = "osc-ccm/"
)

// statusService is the object that carries the endpoint's conditions and events. It routes nothing:
// with the address in externalIPs or status.loadBalancer, kube-proxy would capture the endpoint's traffic.
type statusService struct {
	kube  kubernetes.Interface
	cache listers.ServiceNamespaceLister
	// latest hands statuses to the writer, so that a dead API server never delays a repair.
	latest chan status
	// subject is the Service as last written. Events need its UID to show in kubectl describe.
	subject atomic.Pointer[v1.Service]
	failing kube.Reported[bool]
	// adopted is the Service that was last given its owner.
	adopted types.UID
}

func newStatusService(env controller.Env) *statusService {
	s := &statusService{
		kube:   env.Kube,
		cache:  env.Informers.Core().V1().Services().Lister().Services(metav1.NamespaceSystem),
		latest: make(chan status, 1),
	}
	s.subject.Store(&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: serviceName}})
	return s
}

// offer replaces any status that is still waiting. Only one goroutine may call it.
func (s *statusService) offer(next status) {
	select {
	case <-s.latest:
	default:
	}
	s.latest <- next
}

func (s *statusService) run(ctx context.Context) {
	for {
		select {
		case next := <-s.latest:
			s.write(ctx, next.annotations(), next.conditions)
			s.adopt(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// ensure makes sure that the first events have a subject.
func (s *statusService) ensure(ctx context.Context) {
	if existing, err := s.cache.Get(serviceName); err == nil {
		s.subject.Store(existing)
	} else {
		s.write(ctx, map[string]string{}, nil)
	}
}

func (s *statusService) write(ctx context.Context, annotations map[string]string, conditions []metav1.Condition) {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	current, _ := s.cache.Get(serviceName) // A cache fails only to find.
	err := s.apply(ctx, current, annotations, conditions)
	if news := s.failing.Update(err != nil); err != nil && len(news) > 0 {
		klog.FromContext(ctx).Error(err, "Cannot write the status of the kube-api endpoint; repairs go on", "service", klog.KObj(s.subject.Load()))
	}
}

// apply writes only what differs from the current Service, which is nil if there is none.
func (s *statusService) apply(ctx context.Context, current *v1.Service, annotations map[string]string, conditions []metav1.Condition) (err error) {
	if current == nil || !maps.Equal(ours(current.Annotations), annotations) {
		service := applyv1.Service(serviceName, metav1.NamespaceSystem).
			WithLabels(map[string]string{"app.kubernetes.io/managed-by": kube.FieldManager}).
			WithAnnotations(annotations).
			WithSpec(applyv1.ServiceSpec().WithClusterIP(v1.ClusterIPNone))
		if current, err = s.kube.CoreV1().Services(metav1.NamespaceSystem).Apply(ctx, service, kube.ApplyOptions); err != nil {
			return err
		}
	}
	s.subject.Store(current)

	if len(conditions) > 0 {
		_, err = kube.WriteStatus(ctx, s.kube, current, kube.Status{Conditions: conditions})
	}
	return err
}

func ours(annotations map[string]string) map[string]string {
	own := maps.Clone(annotations)
	maps.DeleteFunc(own, func(key, _ string) bool { return !strings.HasPrefix(key, annotationPrefix) })
	return own
}

// annotations repeat the conditions in short, because kubectl describe prints none of a Service's.
func (s status) annotations() map[string]string {
	annotations := map[string]string{}
	if s.endpoint.Address.IsValid() {
		annotations[annotationPrefix+"address"] = s.endpoint.Address.String()
		annotations[annotationPrefix+"port"] = strconv.Itoa(int(s.endpoint.Port))
	}
	if s.endpoint.DNSName != "" {
		annotations[annotationPrefix+"dns-name"] = s.endpoint.DNSName
	}
	var lines []string
	for _, c := range s.conditions {
		lines = append(lines, fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, c.Reason))
	}
	if len(lines) > 0 {
		annotations[annotationPrefix+"conditions"] = strings.Join(lines, "\n")
	}
	return annotations
}
