package model

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

const (
	typo     = "oops"
	shareKey = "edge"
	// missingSecret is a typo too.
	missingSecret = typo
)

// mistypable are annotations for which typo is a bad value.
var mistypable = []string{
	"healthcheck-interval", "internal", "instances", "proxy-protocol", "backend-protocol", "connection-idle-timeout",
}

func annotation(s *v1.Service, suffix string) string { return s.Annotations[annotationPrefix+suffix] }

func isPaused(s *v1.Service) bool { return annotation(s, "paused") != "" }

func isShared(s *v1.Service) bool { return annotation(s, "share") != "" }

// shortRetirement is the retire-after-seconds of each Service that has been asked to move.
const shortRetirement = time.Minute

var retiresSoon = annotated("retire-after-seconds", "60")

func mayMove(s *v1.Service) bool { return annotation(s, "retire-after-seconds") != "" }

func isValid(s *v1.Service) bool {
	hasTypo := slices.Contains(slices.Collect(maps.Values(s.Annotations)), typo)
	cookieLacksHTTP := annotation(s, "sticky-cookie-seconds") != "" && annotation(s, "backend-protocol") != "http"
	lacksSubregion := annotation(s, "subregions") != "" && annotation(s, "instances") == "2"
	return !hasTypo && !cookieLacksHTTP && !lacksSubregion
}

func hasNodePort(s *v1.Service, nodePort int32) bool {
	return slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool { return p.NodePort == nodePort })
}

func both(first, second serviceEdit) serviceEdit {
	return func(s *v1.Service) {
		first(s)
		second(s)
	}
}

// services includes those that are being deleted.
func (m *machine) services() []*v1.Service {
	var services []*v1.Service
	for _, name := range serviceNames {
		if s := m.service(name); s != nil {
			services = append(services, s)
		}
	}
	return services
}

// liveNames returns the names of the Services that exist and are not being deleted.
func (m *machine) liveNames() []string {
	var names []string
	for _, name := range serviceNames {
		if s := m.service(name); s != nil && s.DeletionTimestamp == nil {
			names = append(names, name)
		}
	}
	return names
}

// nodePortHolders returns the Service that has each node port.
func (m *machine) nodePortHolders() map[int32]*v1.Service {
	holders := map[int32]*v1.Service{}
	for _, s := range m.services() {
		for _, port := range s.Spec.Ports {
			holders[port.NodePort] = s
		}
	}
	return holders
}

func (m *machine) drawRanges(t *rapid.T) serviceEdit {
	clients := rapid.SliceOfNDistinct(rapid.IntRange(0, clientRanges-1), 0, clientRanges, rapid.ID)
	var ranges []netip.Prefix
	for _, client := range clients.Draw(t, "ranges") {
		ranges = append(ranges, m.Cloud.Ranges().ClientRange(client))
	}
	return from(ranges...)
}

// drawFreedNodePort gives the first port a node port that some Service has given up, if there is one.
func (m *machine) drawFreedNodePort(t *rapid.T) serviceEdit {
	freed := m.nodePorts.Difference(sets.KeySet(m.nodePortHolders()))
	nodePort, _ := pick(t, "node port", sets.List(freed))
	return func(s *v1.Service) {
		if !hasNodePort(s, nodePort) {
			s.Spec.Ports[0].NodePort = nodePort
		}
	}
}

func (m *machine) drawEdit(t *rapid.T) serviceEdit {
	setOrRemove := func(suffix string, values ...string) serviceEdit {
		return annotated(suffix, drawOne(t, suffix, append(values, "")...))
	}
	// The source ranges are listed twice, since their edits matter most.
	kind := drawOne(t, "edit", "ports", "ranges", "ranges", "policy", "proxy", "selector", "instances", "certificate",
		"health check", "pause", "typo", "secret", "retain", "cookie", "freed node port", "new node port",
		"group", "invitation", "type", "place")
	switch kind {
	case "ports":
		return ports(rapid.SliceOfNDistinct(rapid.SampledFrom(frontPorts), 1, 3, rapid.ID).Draw(t, "ports")...)
	case "ranges":
		return m.drawRanges(t)
	case "policy":
		return policy(drawOne[v1.ServiceExternalTrafficPolicy](t, "policy", "Cluster", "Local"))
	case "proxy":
		return setOrRemove("proxy-protocol", "*")
	case "selector":
		return setOrRemove("target-node-labels", "pool=edge")
	case "instances":
		return setOrRemove("instances", "2")
	case "certificate":
		return both(annotated("ssl-secret", ""), setOrRemove("ssl-cert", certificateORN+"one", certificateORN+"two"))
	case "health check":
		return setOrRemove("healthcheck-interval", "5")
	case "pause":
		return setOrRemove("paused", "true")
	case "typo":
		return setOrRemove(drawOne(t, "annotation", mistypable...), typo)
	case "secret":
		return both(annotated("ssl-cert", ""), setOrRemove("ssl-secret", "tls", missingSecret))
	case "type":
		return both(retiresSoon, setOrRemove("internal", "true", "false"))
	case "place":
		return both(retiresSoon, setOrRemove("subregions", "eu-west-2a", "eu-west-2b"))
	case "group":
		return setOrRemove("security-group", m.officeGroupID)
	case "invitation":
		invitation := setOrRemove("share-namespaces", "*")
		return func(s *v1.Service) {
			if isShared(s) {
				invitation(s)
			}
		}
	case "retain":
		return setOrRemove("deletion-policy", "retain")
	case "cookie":
		seconds := drawOne(t, "seconds", "60", "90")
		return both(annotated("backend-protocol", "http"), annotated("sticky-cookie-seconds", seconds))
	case "freed node port":
		return m.drawFreedNodePort(t)
	default:
		return func(s *v1.Service) { s.Spec.Ports[0].NodePort = 0 }
	}
}

// recordEdit changes nothing. It comes last in a list of edits, so that the test knows of them before the controller.
func (m *machine) recordEdit(s *v1.Service) {
	m.lastOwners[types.NamespacedName{Namespace: s.Namespace, Name: s.Name}] = ownerOf(s)
	m.record(edited, ownerOf(s))
	m.recordStateOf(s)
	m.recordClients(s)
	m.recordSince(m.wantsTLSSince, s, wantsTLS(s))
	m.recordSince(m.wantsInternalSince, s, annotation(s, "internal") == "true")
	m.mayRetire = m.mayRetire || mayMove(s) || wantedInstances(s) > 1
	if annotation(s, "share-namespaces") != "" {
		m.hosts.Insert(s.Namespace)
	}
	if annotation(s, "deletion-policy") != "" {
		m.mayStay.Insert(ownerOf(s))
	}
	for _, port := range s.Spec.Ports {
		if port.NodePort != 0 {
			m.nodePorts.Insert(port.NodePort)
		}
	}
}

func (m *machine) createService(t *rapid.T) {
	name := drawOne(t, "service", serviceNames...)
	edits := both(m.drawEdit(t), m.drawEdit(t))
	kind := drawOne(t, "kind", "plain", "shared", "local")
	switch kind {
	case "shared":
		edits = both(both(annotated("share-namespaces", drawOne(t, "invites", "*", "*", "")), edits), shared)
	case "local":
		edits = both(edits, policy(v1.ServiceExternalTrafficPolicyLocal))
	}
	if m.service(name) == nil {
		m.create(name, edits, m.recordEdit)
	}
	m.wait(t)
}

func (m *machine) editService(t *rapid.T) {
	edit := m.drawEdit(t)
	if name, ok := pick(t, "service", m.liveNames()); ok {
		m.edit(name, edit, m.recordEdit)
	}
}

// narrowService edits the source ranges, and leaves time to see whether the withdrawn clients are shut out.
func (m *machine) narrowService(t *rapid.T) {
	edit := m.drawRanges(t)
	if name, ok := pick(t, "service", m.liveNames()); ok {
		m.edit(name, edit, m.recordEdit)
	}
	m.wait(t)
}

func (m *machine) deleteService(t *rapid.T) {
	if name, ok := pick(t, "service", m.liveNames()); ok {
		m.edit(name, m.recordEdit)
		m.delete(name)
	}
}

// orphanService removes a Service while no process runs.
func (m *machine) orphanService(t *rapid.T) {
	name, ok := pick(t, "service", m.liveNames())
	if !ok {
		return
	}
	o := ownerOf(m.service(name))
	// An inherited group that has not been marked as the Service's yet would be left to osc-ccm cleanup.
	if m.takenOver.Has(m.service(name).UID) && m.isInSync(name) != nil {
		return
	}
	m.Kill()
	m.record(orphaned, o)
	m.mayStay.Insert(o)
	m.edit(name, m.recordEdit)
	m.abandon(name)
	m.start()
}

// inheritService adds a Service as Outscale's CCM would have left it.
func (m *machine) inheritService(t *rapid.T) {
	name := drawOne(t, "service", serviceNames...)
	version := drawOne(t, "version", outscaleccm.V0, outscaleccm.V1)
	o := owner(splitName(name).String())
	if m.service(name) != nil || m.mayStay.Has(o) {
		return
	}
	m.Kill()
	m.takenOver.Insert(m.create(name, m.recordEdit).UID)
	lbu := m.inherit(name, outscaleccm.Deployment{Version: version})
	m.inheritedLBUs[lbu.Name] = o
	m.passChecking(m.timing.ReadLag)
	m.start()
}

func (m *machine) renewSecrets(*rapid.T) {
	m.certified = fmt.Sprintf("of-%d.invalid", time.Now().Unix())
	for _, namespace := range m.options.SecretNamespaces {
		m.setSecret(namespace+"/tls", testcerts.Options{Name: m.certified})
	}
	for _, s := range m.services() {
		if annotation(s, "ssl-secret") != "" {
			m.record(edited, ownerOf(s))
		}
	}
}
