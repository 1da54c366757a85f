package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// heirOf returns the newest control plane but one that is leaving.
func (l *lab) heirOf(leaving *node) (heir *node) {
	for _, n := range l.nodesOf(controlPlane) {
		if n != leaving {
			heir = n
		}
	}
	return heir
}

// etcdctl runs on a control plane, and asks the members on some others.
func (l *lab) etcdctl(ctx context.Context, on *node, members []*node, args ...string) (string, error) {
	const pki = "/etc/kubernetes/pki/etcd/"
	endpoints := lists.Map(members, func(n *node) string { return fmt.Sprintf("https://%s:2379", n.vm.IP()) })
	command := []string{
		"etcdctl", "--cacert=" + pki + "ca.crt", "--cert=" + pki + "peer.crt", "--key=" + pki + "peer.key",
		"--endpoints=" + strings.Join(endpoints, ","),
	}
	return l.runOn(ctx, on, append(command, args...)...)
}

// etcdIDs returns the id of each member by the name of its Node.
func (l *lab) etcdIDs(ctx context.Context, on *node) (map[string]string, error) {
	members, err := l.etcdctl(ctx, on, []*node{on}, "member", "list")
	ids := map[string]string{}
	// A line is "id, status, name, ...".
	for line := range strings.Lines(members) {
		if fields := strings.Split(line, ", "); len(fields) > 2 {
			ids[fields[2]] = fields[0]
		}
	}
	return ids, err
}

// handOverEtcd makes another member the leader. Cluster API does that before it removes a member, and etcd does it on
// the SIGTERM of a reboot, which a node of the lab does not send.
func (l *lab) handOverEtcd(ctx context.Context, leaving *node) error {
	heir := l.heirOf(leaving)
	return await(ctx, heir.label+" to lead etcd", func(ctx context.Context) error {
		ids, err := l.etcdIDs(ctx, heir)
		if err == nil {
			_, err = l.etcdctl(ctx, heir, l.nodesOf(controlPlane), "move-leader", ids[heir.name()])
		}
		return err
	})
}

// leaveEtcd removes the member of a control plane. Its API server goes on listening.
func (l *lab) leaveEtcd(ctx context.Context, leaving *node) error {
	l.say("Taking %s out of etcd", leaving.label)
	heir := l.heirOf(leaving)
	return await(ctx, leaving.label+" to leave etcd", func(ctx context.Context) error {
		ids, err := l.etcdIDs(ctx, heir)
		if id := ids[leaving.name()]; id != "" {
			_, err = l.etcdctl(ctx, heir, []*node{heir}, "member", "remove", id)
		}
		return err
	})
}
