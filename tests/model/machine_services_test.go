package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

const (
	typo = "oops"
)

// mistypable are annotations for which typo is no value.
var mistypable = []string{"healthcheck-interval", "internal", "instances", "proxy-protocol", "backend-protocol", "connection-idle-timeout"}

func annotation(s *v1.Service, suffix string) string { return s.Annotations[annotationPrefix+suffix] }

func both(first, second serviceEdit) serviceEdit { return func(s *v1.Service) { first(s); second(s) } }

// holders returns the Service that has each node port.
func (m *machine) holders() map[int32]*v1.Service {
	holders := map[int32]*v1.Service{}
	for _, name := range serviceNames {
		if s := m.service(name); s != nil {
			for _, port := range s.Spec.Ports {
				holders[port.NodePort] = s
			}
		}
	}
	return holders
}

func (m *machine) drawRanges(t *rapid.T) serviceEdit {
	return from(lists.Map(rapid.SliceOfNDistinct(rapid.IntRange(0, clientRanges-1), 0, 3, rapid.ID).Draw(t, "ranges"), m.Cloud.Ranges().ClientRange)...)
}

func (m *machine) existing() []string {
	return slices.DeleteFunc(slices.Clone(serviceNames), func(name string) bool {
		return m.service(name) == nil || m.service(name).DeletionTimestamp != nil
	})
}

func (m *machine) drawChange(t *rapid.T) serviceEdit {
	choose := func(suffix string, values ...string) serviceEdit {
		return annotated(suffix, rapid.SampledFrom(append(values, "")).Draw(t, suffix))
	}
	switch rapid.IntRange(0, 15).Draw(t, "change") {
	case 0:
		return ports(rapid.SliceOfNDistinct(rapid.SampledFrom(frontPorts), 1, 3, rapid.ID).Draw(t, "ports")...)
	case 1, 2:
		return m.drawRanges(t)
	case 3:
		return policy(rapid.SampledFrom([]v1.ServiceExternalTrafficPolicy{"Cluster", "Local"}).Draw(t, "policy"))
	case 4:
		return choose("proxy-protocol", "*")
	case 5:
		return choose("target-node-labels", "pool=edge")
	case 6:
		return choose("instances", "2")
	case 7:
		return both(annotated("ssl-secret", ""), choose("ssl-cert", certificateORN+"one", certificateORN+"two"))
	case 8:
		return choose("healthcheck-interval", "5")
	case 9:
		return choose("paused", "true")
	case 10:
		return choose(rapid.SampledFrom(mistypable).Draw(t, "annotation"), typo)
	case 11:
		return both(annotated("ssl-cert", ""), choose("ssl-secret", "tls"))
	case 12:
		return choose("deletion-policy", "retain")
	case 13:
		seconds := rapid.SampledFrom([]string{"60", "90"}).Draw(t, "seconds")
		return both(annotated("backend-protocol", "http"), annotated("sticky-cookie-seconds", seconds))
	case 14:
		freed := m.nodePorts.Difference(sets.KeySet(m.holders()))
		port, _ := pick(t, sets.List(freed), "node port")
		return func(s *v1.Service) {
			if !slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool { return p.NodePort == port }) {
				s.Spec.Ports[0].NodePort = port
			}
		}
	default:
		return func(s *v1.Service) { s.Spec.Ports[0].NodePort = 0 }
	}
}

// noteAllowed is a change that comes last, so that the model knows of a range before the controller can.
func (m *machine) noteAllowed(s *v1.Service) {
	m.allowed[s.UID] = m.allowed[s.UID].Union(m.wantedRanges(s))
	if !isValid(s) {
		m.happened.Insert(mistyped)
	}
	for suffix, what := range map[string]incident{"paused": paused, "share": sharing, "sticky-cookie-seconds": sticky, "target-node-labels": emptied} {
		if annotation(s, suffix) != "" {
			m.happened.Insert(what)
		}
	}
	if annotation(s, "deletion-policy") != "" {
		m.mayStay.Insert(ownerName(s))
	}
	for _, port := range s.Spec.Ports {
		if port.NodePort != 0 {
			m.nodePorts.Insert(port.NodePort)
		}
		if annotation(s, "share") != "" {
			m.allowed[s.UID] = m.allowed[s.UID].Union(m.admittedToShared(port.NodePort))
		}
	}
	m.syncs.edited(s.UID)
}

// admittedToShared returns the clients that a shared LBU leads to a node port. A member that takes the port over from
// another finds them there, so for the controller that is an edit of the ranges.
func (m *machine) admittedToShared(nodePort int32) sets.Set[int] {
	admitted := sets.New[int]()
	for _, lbu := range m.ourLBUs(m.Cloud.Snapshot()) {
		for _, listener := range lbu.Listeners {
			if lbu.Tags[cluster.TagShare] != "" && listener.BackendPort == int(nodePort) {
				admitted = admitted.Union(m.clientsOf(lbu.Name, listener.Port))
			}
		}
	}
	return admitted
}

// clientsOf returns the clients that get into a port of an LBU.
func (m *machine) clientsOf(lbu string, port int) sets.Set[int] {
	clients := sets.New[int]()
	for client := range clientRanges + 1 {
		if m.Cloud.ClientToLoadBalancer(m.Cloud.Ranges().Client(client), lbu, port).Admitted {
			clients.Insert(client)
		}
	}
	return clients
}

func (m *machine) wantedRanges(s *v1.Service) sets.Set[int] {
	wanted := sets.New[int]()
	// The last client is outside all the ranges, and stands for everyone.
	for i := range clientRanges + 1 {
		if ranges := s.Spec.LoadBalancerSourceRanges; len(ranges) == 0 || slices.Contains(ranges, m.Cloud.Ranges().ClientRange(i).String()) {
			wanted.Insert(i)
		}
	}
	return wanted
}

// ownerName is what the tags of a Service's LBU call its owner.
func ownerName(s *v1.Service) string { return cmp.Or(annotation(s, "share"), s.Name) }

func (m *machine) createService(t *rapid.T) {
	name, first, second := rapid.SampledFrom(serviceNames).Draw(t, "service"), m.drawChange(t), m.drawChange(t)
	share := rapid.SampledFrom([]string{"", "edge"}).Draw(t, "share")
	if m.service(name) == nil {
		m.create(name, first, second, annotated("share", share), m.noteAllowed)
	}
	m.wait(t)
}

// narrowService makes the edit that matters most more often than editService does.
func (m *machine) narrowService(t *rapid.T) {
	edit := m.drawRanges(t)
	if name, ok := pick(t, m.existing(), "service"); ok {
		m.edit(name, edit, m.noteAllowed)
	}
	m.wait(t)
}

// orphanService removes a Service while no process runs.
func (m *machine) orphanService(t *rapid.T) {
	// An inherited group that was never marked as the Service's is left to osc-ccm cleanup.
	if name, ok := pick(t, m.existing(), "service"); ok && (!m.happened.Has(inherited) || m.isInSync(name) == nil) {
		m.Kill()
		m.happened.Insert(orphaned)
		m.edit(name, m.noteAllowed)
		m.mayStay.Insert(ownerName(m.service(name)))
		clear(m.held)
		m.abandon(name)
		m.start()
	}
}

func (m *machine) renewSecrets(*rapid.T) {
	m.certified = fmt.Sprintf("of-%d.invalid", time.Now().Unix())
	for _, namespace := range m.options.SecretNamespaces {
		m.setSecret(namespace+"/tls", testcerts.Options{Name: m.certified})
	}
}

func (m *machine) editService(t *rapid.T) {
	edit := m.drawChange(t)
	if name, ok := pick(t, m.existing(), "service"); ok {
		before := m.service(name).Annotations
		m.edit(name, edit, m.noteAllowed)
		if !maps.Equal(before, m.service(name).Annotations) {
			clear(m.held)
		}
	}
}

func (m *machine) deleteService(t *rapid.T) {
	if name, ok := pick(t, m.existing(), "service"); ok {
		m.edit(name, m.noteAllowed)
		clear(m.held)
		m.delete(name)
	}
}

// inheritService adds a Service as Outscale's CCM would have left it.
func (m *machine) inheritService(t *rapid.T) {
	name, version := rapid.SampledFrom(serviceNames).Draw(t, "service"), rapid.SampledFrom([]outscaleccm.Version{outscaleccm.V0, outscaleccm.V1}).Draw(t, "version")
	if m.service(name) == nil && !m.mayStay.Has(splitName(name).Name) {
		m.Kill()
		m.happened.Insert(inherited)
		m.create(name, m.noteAllowed)
		m.inherit(name, outscaleccm.Deployment{Version: version})
		m.Pass(m.timing.ReadLag)
		m.start()
	}
}

func isValid(s *v1.Service) bool {
	cookieLacksHTTP := annotation(s, "sticky-cookie-seconds") != "" && annotation(s, "backend-protocol") != "http"
	return !cookieLacksHTTP && !slices.Contains(slices.Collect(maps.Values(s.Annotations)), typo)
}

func isPaused(s *v1.Service) bool { return annotation(s, "paused") != "" }
