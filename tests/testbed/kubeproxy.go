package testbed

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// healthzPort is where kube-proxy answers for itself, whatever becomes of any Service.
const healthzPort = 10256

// kubeProxy decides what every guest answers on which port. It tells the
// simulator, whose health checks and verdicts need no socket, and keeps a real
// server on each of those ports.
type kubeProxy struct {
	cloud     *simulator.Cloud
	sockets   bool
	stopWatch func()

	mu     sync.Mutex
	guests map[string]*guest
	// services and endpoints are keyed by namespace and name.
	services map[cache.ObjectName]servicePorts
	// endpoints has the names of the nodes that run a Service's pods. A
	// Service with no entry has pods on every node.
	endpoints map[cache.ObjectName][]string
	errs      []error
}

type servicePorts struct {
	nodePorts []int
	// healthPort is set for a Service whose traffic policy is Local.
	healthPort int
}

func portsOf(service *corev1.Service) servicePorts {
	ports := servicePorts{healthPort: int(service.Spec.HealthCheckNodePort)}
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 && port.Protocol == corev1.ProtocolTCP {
			ports.nodePorts = append(ports.nodePorts, int(port.NodePort))
		}
	}
	return ports
}

func (s servicePorts) all() []int {
	if s.healthPort == 0 {
		return s.nodePorts
	}
	return append(slices.Clone(s.nodePorts), s.healthPort)
}

func newKubeProxy(cloud *simulator.Cloud, sockets bool) *kubeProxy {
	return &kubeProxy{
		cloud: cloud, sockets: sockets, stopWatch: func() {},
		guests:    map[string]*guest{},
		services:  map[cache.ObjectName]servicePorts{},
		endpoints: map[cache.ObjectName][]string{},
	}
}

// watch follows the Services until the proxy is closed.
func (p *kubeProxy) watch(ctx context.Context, client kubernetes.Interface) error {
	factory := informers.NewSharedInformerFactory(client, 0)
	changed := func(object any) {
		service := object.(*corev1.Service)
		p.setService(cache.MetaObjectToName(service), portsOf(service))
	}
	handler, err := factory.Core().V1().Services().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    changed,
		UpdateFunc: func(_, object any) { changed(object) },
		DeleteFunc: func(object any) {
			if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
				p.setService(name, servicePorts{})
			}
		},
	})
	if err != nil {
		return err
	}
	stop := make(chan struct{})
	p.stopWatch = func() {
		close(stop)
		factory.Shutdown()
	}
	factory.Start(stop)
	if !cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
		return ctx.Err()
	}
	return nil
}

func (p *kubeProxy) setService(name cache.ObjectName, ports servicePorts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.services[name]
	if old.healthPort == ports.healthPort && slices.Equal(old.nodePorts, ports.nodePorts) {
		return
	}
	p.services[name] = ports
	p.syncService(name, old.all())
}

func (p *kubeProxy) setEndpoints(name cache.ObjectName, nodeNames []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endpoints[name] = nodeNames
	p.syncService(name, nil)
}

// syncService touches only one Service's ports, since a benchmark has a
// thousand of them on each of a thousand nodes.
func (p *kubeProxy) syncService(name cache.ObjectName, oldPorts []int) {
	changes := make(map[*guest]portRoles, len(p.guests))
	for _, g := range p.guests {
		changes[g] = closing(oldPorts)
		p.addRoles(changes[g], g, name)
	}
	p.apply(changes)
}

// update edits a guest, which it creates if need be, and syncs all its ports.
func (p *kubeProxy) update(vmID string, edit func(*guest)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.guests[vmID]
	if g == nil {
		vm, _ := p.cloud.VM(vmID)
		g = newGuest(vm, p.cloud.Authority())
		p.guests[vmID] = g
	}
	edit(g)

	roles := closing(g.ports())
	for name := range p.services {
		p.addRoles(roles, g, name)
	}
	if !g.down && g.nodeName != "" {
		roles[healthzPort] = role{kind: healthyPort}
	}
	if !g.down && g.apiServer != APIServerDown {
		roles[simulator.KubeAPIPort] = role{kind: apiServerPort, apiServer: g.apiServer}
	}
	p.apply(map[*guest]portRoles{g: roles})
}

func (p *kubeProxy) forget(vmID string) {
	p.update(vmID, func(g *guest) { g.down = true })
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.guests, vmID)
}

// addRoles adds what a guest does for a Service. Under the Local policy a node
// with no endpoint drops the traffic, and says so on the health port.
func (p *kubeProxy) addRoles(roles portRoles, g *guest, name cache.ObjectName) {
	if g.down || g.nodeName == "" {
		return
	}
	service := p.services[name]
	nodes, listed := p.endpoints[name]
	serves := service.healthPort == 0 || !listed || slices.Contains(nodes, g.nodeName)
	for _, port := range service.nodePorts {
		roles[port] = role{}
		if serves {
			roles[port] = role{kind: pagePort}
		}
	}
	if service.healthPort != 0 {
		roles[service.healthPort] = role{kind: unhealthyPort}
		if serves {
			roles[service.healthPort] = role{kind: healthyPort}
		}
	}
}

// apply opens a socket before it tells the cloud, so that no connection is sent
// to a port that is not ready.
func (p *kubeProxy) apply(changes map[*guest]portRoles) {
	for g, roles := range changes {
		if err := g.setRoles(roles, p.sockets); err != nil {
			p.errs = append(p.errs, err)
		}
	}
	p.cloud.Edit(func(s *simulator.State) {
		for g, roles := range changes {
			if vm := s.VMs[g.vm.ID]; vm != nil {
				roles.declare(vm)
			}
		}
	})
}

func (p *kubeProxy) close() error {
	p.stopWatch()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.guests {
		p.errs = append(p.errs, g.setRoles(closing(g.ports()), p.sockets))
	}
	return errors.Join(p.errs...)
}
