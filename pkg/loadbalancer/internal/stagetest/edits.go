package stagetest

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Edit changes the Service, the Nodes or the cloud.
type Edit = func(*Fixture)

// All makes edits in order. It skips nil.
func All(edits ...Edit) Edit {
	return func(f *Fixture) {
		for _, edit := range edits {
			if edit != nil {
				edit(f)
			}
		}
	}
}

// Pause holds repairs back.
func Pause(f *Fixture) { f.Desired.PausedBy = "a pause" }

// Share makes the owner a share key.
func Share(f *Fixture) {
	f.Desired.Owner.Share = "edge"
	f.Desired.Owner.ShareOwners = []string{"shop"}
	f.LBU.Tags[model.TagShareOwners] = "shop"
}

// Delete deletes the Service.
func Delete(f *Fixture) {
	f.Desired.Deleting = true
	f.Desired.Ports = nil
}

// Freeze makes the values of some settings unusable.
func Freeze(settings model.Settings) Edit {
	return func(f *Fixture) {
		f.Desired.Frozen |= settings
		for i := range f.Desired.Ports {
			f.Desired.Ports[i].Frozen |= settings & model.PortSettings
		}
	}
}

// Serve replaces the desired ports.
func Serve(ports ...[]model.Port) Edit {
	return func(f *Fixture) { f.Desired.Ports = slices.Concat(ports...) }
}

// Admit replaces the source ranges of the first port.
func Admit(sources ...netip.Prefix) Edit { return func(f *Fixture) { f.Port().Sources = sources } }

// Add443 adds a port with the sources of the first.
func Add443(f *Fixture) { f.Desired.Ports = append(f.Desired.Ports, Ports(f.Port().Sources, 443)...) }

// MoveNodePort gives the first port the node port 30081.
func MoveNodePort(f *Fixture) { f.Port().BackendPort = 30081 }

// UseHTTP makes the first port speak HTTP.
func UseHTTP(f *Fixture) {
	f.Port().Protocol = outscale.ProtocolHTTP
	f.Port().BackendProtocol = outscale.ProtocolHTTP
}

// UseTLS makes the first port end TLS with a certificate of the account.
func UseTLS(f *Fixture) {
	f.Port().Protocol = outscale.ProtocolSSL
	f.Port().Certificate = "orn:cert"
}

// UseSecret makes the first port end TLS with a version of a Secret. With an empty version, the Secret is unusable.
func UseSecret(version string) Edit {
	return func(f *Fixture) {
		f.Port().Protocol = outscale.ProtocolSSL
		f.Port().Certificate = model.FromSecret
		f.Port().Pair = nil
		if version != "" {
			f.Port().Pair = &certs.Pair{Digest: strings.Repeat(version, 16)}
		}
	}
}

// UseProxy asks for the PROXY header on the first port.
func UseProxy(f *Fixture) { f.Port().Proxy = true }

// UseAccessLog asks for an access log.
func UseAccessLog(f *Fixture) {
	f.Desired.AccessLog = outscale.AccessLog{Enabled: true, Bucket: "logs", Interval: 5}
}

// UseGroups names the user's security groups.
func UseGroups(ids ...cluster.GroupID) Edit {
	return func(f *Fixture) {
		f.Desired.Groups = ids
		for i, port := range f.Desired.Ports {
			f.Desired.Ports[i].ExtraGroups = lists.Without(ids, port.AccessGroups)
		}
	}
}

// WantInternal asks for an internal LBU.
func WantInternal(f *Fixture) {
	f.Desired.Internal = true
	f.Desired.TypeSet = true
}

// Join gives VMs a Node that has long been Ready.
func Join(ids ...cluster.VMID) Edit {
	return func(f *Fixture) {
		for _, id := range ids {
			f.Nodes[id] = model.Node{Name: "node-" + string(id), ReadySince: LongAgo}
		}
	}
}

// Leave deletes Nodes.
func Leave(ids ...cluster.VMID) Edit {
	return func(f *Fixture) {
		for _, id := range ids {
			delete(f.Nodes, id)
		}
	}
}

// EditNode changes one Node.
func EditNode(id cluster.VMID, edit func(*model.Node)) Edit {
	return func(f *Fixture) {
		node := f.Nodes[id]
		edit(&node)
		f.Nodes[id] = node
	}
}

// Cordon cordons a Node at CordonedAt.
func Cordon(id cluster.VMID) Edit {
	return EditNode(id, func(node *model.Node) { node.LeavingSince = CordonedAt })
}

// NotReady makes a Node NotReady.
func NotReady(id cluster.VMID) Edit {
	return EditNode(id, func(node *model.Node) { node.ReadySince = time.Time{} })
}

// StopVM stops a VM.
func StopVM(id cluster.VMID) Edit {
	return func(f *Fixture) { f.Cloud.VMs[id].State = outscale.VMStopped }
}

// InSpareGroup leaves a VM with the SpareGroup alone.
func InSpareGroup(id cluster.VMID) Edit {
	return func(f *Fixture) { f.Cloud.VMs[id].Groups = []cluster.GroupID{SpareGroup} }
}

// Linked replaces the backends of the LBU.
func Linked(ids ...cluster.VMID) Edit { return func(f *Fixture) { f.LBU.Backends = ids } }

// Tagged sets a tag on the LBU.
func Tagged(key, value string) Edit { return func(f *Fixture) { f.LBU.Tags[key] = value } }

// Inherited marks the LBU as taken over from Outscale's CCM, under the annotations that the Service still has.
func Inherited(f *Fixture) {
	f.LBU.Tags[model.TagAdoptedWith] = f.Desired.Annotations
	MayKeep(model.Listeners, model.Proxy, model.Groups, model.Sources, model.PublicIPs, model.HealthCheck,
		model.Instances, model.BackendSet)(f)
}

// MayKeep replaces the keeps.
func MayKeep(settings ...model.Settings) Edit {
	return func(f *Fixture) {
		f.Desired.Keeps = lists.Map(settings, func(setting model.Settings) model.Keep {
			return model.Keep{Setting: setting, Digest: "digest"}
		})
		for i := range f.Desired.Ports {
			f.Desired.Ports[i].MayKeep = f.Desired.Keeps.Settings()
		}
	}
}

// LoseLBU takes the LBU out of the cloud.
func LoseLBU(f *Fixture) { delete(f.Cloud.LBUs, Web) }

// LoseListeners takes all listeners off the LBU.
func LoseListeners(f *Fixture) { f.LBU.Listeners = nil }

// LoseNodeRules takes all rules off the group of the nodes.
func LoseNodeRules(f *Fixture) { f.Cloud.Groups[NodeGroup].Rules = nil }

// HasListener adds a plain listener to the LBU.
func HasListener(port, nodePort outscale.Port) Edit {
	return func(f *Fixture) { f.LBU.Listeners = append(f.LBU.Listeners, TCP(port, nodePort)) }
}

// HasRule adds a rule to a group.
func HasRule(id cluster.GroupID, rule outscale.Rule) Edit {
	return func(f *Fixture) { f.Cloud.Groups[id].Rules = append(f.Cloud.Groups[id].Rules, rule) }
}

// LoseRule takes a rule off a group.
func LoseRule(id cluster.GroupID, rule outscale.Rule) Edit {
	return func(f *Fixture) {
		f.Cloud.Groups[id].Rules = lists.Without(f.Cloud.Groups[id].Rules, []outscale.Rule{rule})
	}
}

// EditDetails changes what is known of the LBU's settings and health.
func EditDetails(edit func(*inventory.Details)) Edit {
	return func(f *Fixture) {
		details := f.Cloud.Details[Web]
		edit(&details)
		f.Cloud.Details[Web] = details
	}
}

// HealthRead is a read that shows i-a up, and gives the other nodes some health.
func HealthRead(others outscale.Health, at time.Time) Edit {
	return EditDetails(func(details *inventory.Details) {
		details.Health = map[cluster.VMID]outscale.Health{"i-a": outscale.HealthUp, "i-b": others, "i-c": others}
		details.HealthAt = at
	})
}

// Refused records that the cloud keeps refusing a change, and when it may be tried again.
func Refused(c change.Change, class outscale.Class, retryAt time.Time) Edit {
	return func(f *Fixture) {
		f.Actual.Failures[change.KeyOf(c)] = change.Failure{
			Step:    change.Step{Change: c},
			Backoff: change.Backoff{Err: &outscale.Error{Class: class}, Attempts: 1, RetryAt: retryAt},
			State:   change.Lasting,
		}
	}
}
