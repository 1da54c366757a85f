package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// servicesOnly is for a fault of the kube-api's LBU, which costs requests until it is repaired.
var servicesOnly = budget{clusterTarget: 0, localTarget: 0}

var clusterAPIScenarios = []scenario{
	{
		"upgrade-control-planes",
		"have Cluster API replace each control plane with one of the next minor release",
		lossless,
		(*lab).upgradeControlPlanes,
	},
	{
		"upgrade-workers",
		"have it replace each worker with one of the control planes' release",
		lossless,
		(*lab).upgradeWorkers,
	},
	{"scale-down", "have it remove the worker that has no pod", lossless, (*lab).scaleDown},
	{"reboot-control-plane", "drain the node of osc-ccm's leader, and reboot it", lossless, (*lab).rebootLeader},
	{
		"kept-down",
		"reboot a control plane with no drain, have the cloud keep it down, and replace another",
		servicesOnly,
		(*lab).joinAfterBackendIsStuck,
	},
	{
		"lost-rule",
		"reboot a control plane, have the cloud lose the rule for the API servers, and replace another",
		servicesOnly,
		(*lab).joinAfterRuleIsLost,
	},
	{"add-guard", "apply guard's patch, which replaces each control plane", lossless, (*lab).addGuard},
	// It comes last for the same reason as kill-worker.
	{
		"dead-worker",
		"cut the power of a worker that has a pod, and leave it to the MachineHealthCheck",
		budget{localTarget: 70, kubeAPITarget: 0, keptTarget: 0},
		(*lab).replaceDeadWorker,
	},
}

// copyMachineTemplate makes an OscMachineTemplate with the OMI of another release, and returns its name.
func (l *lab) copyMachineTemplate(ctx context.Context, pool, release string) (string, error) {
	old := clusterName + "-" + pool
	name := old + "-" + release
	spec, err := l.manage(ctx, "", "get", "oscmachinetemplate", old, "--output=jsonpath={.spec}")
	if err != nil {
		return "", err
	}
	manifest := fmt.Sprintf("apiVersion: infrastructure.cluster.x-k8s.io/v1beta1\nkind: OscMachineTemplate\n"+
		"metadata: {name: %s}\nspec: %s\n", name, strings.ReplaceAll(spec, firstRelease, release))
	_, err = l.manage(ctx, manifest, "apply", "--filename=-")
	return name, err
}

// roll patches an object of Cluster API, and waits until every node of a role has been replaced.
func (l *lab) roll(ctx context.Context, r role, object, patch string) error {
	return l.awaitReplaced(ctx, l.nodesOf(r), func() error {
		_, err := l.manage(ctx, patch, "patch", object, "--type=merge", "--patch-file=/dev/stdin")
		return err
	})
}

func (l *lab) upgradeControlPlanes(ctx context.Context) error {
	template, err := l.copyMachineTemplate(ctx, "control-plane", secondRelease)
	if err != nil {
		return err
	}
	patch := fmt.Sprintf("spec: {version: %s, machineTemplate: {infrastructureRef: {name: %s}}}",
		secondRelease, template)
	if err := l.roll(ctx, controlPlane, controlPlaneObject, patch); err != nil {
		return err
	}
	// Cluster API then gives kube-proxy the new image, which restarts it on every node.
	image := "--for=jsonpath={.spec.template.spec.containers[0].image}=localhost/kube-proxy:" + secondRelease
	if _, err := l.kubectl(ctx, "", "wait", "--namespace=kube-system", "daemonset/kube-proxy", image); err != nil {
		return err
	}
	_, err = l.kubectl(ctx, "", "rollout", "status", "--namespace=kube-system", "daemonset/kube-proxy")
	return err
}

func (l *lab) upgradeWorkers(ctx context.Context) error {
	release, err := l.manage(ctx, "", "get", controlPlaneObject, "--output=jsonpath={.spec.version}")
	if err != nil {
		return err
	}
	template, err := l.copyMachineTemplate(ctx, "workers", release)
	if err != nil {
		return err
	}
	patch := fmt.Sprintf("spec: {template: {spec: {version: %s, infrastructureRef: {name: %s}}}}", release, template)
	return l.roll(ctx, worker, workersObject, patch)
}

// scaleDown removes a worker whose drain has nothing of the user's to wait for.
func (l *lab) scaleDown(ctx context.Context) error {
	hosts, err := l.webHosts(ctx)
	if err != nil {
		return err
	}
	idle := slices.DeleteFunc(l.nodesOf(worker), func(n *node) bool { return slices.Contains(hosts, n) })[0]
	machine, err := l.machineOf(ctx, idle)
	if err != nil {
		return err
	}
	l.say("Scaling down by %s", idle.label)
	if _, err := l.manage(ctx, "", "annotate", machine, "cluster.x-k8s.io/delete-machine=yes"); err != nil {
		return err
	}
	if _, err := l.manage(ctx, "", "scale", workersObject, fmt.Sprint("--replicas=", nodesPerRole-1)); err != nil {
		return err
	}
	return l.awaitMachines(ctx, 2*nodesPerRole-1)
}

// leader returns the control plane whose osc-ccm holds the Lease.
func (l *lab) leader(ctx context.Context) (*node, error) {
	holder, err := l.kubectl(ctx, "", "get", "--namespace=kube-system", "lease/cloud-controller-manager",
		"--output=jsonpath={.spec.holderIdentity}")
	for _, n := range l.nodesOf(controlPlane) {
		if strings.HasPrefix(holder, n.name()) {
			return n, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("the Lease is held by %q, which is no control plane", holder), err)
}

func (l *lab) rebootLeader(ctx context.Context) error {
	leader, err := l.leader(ctx)
	if err != nil {
		return err
	}
	return inTurn(ctx, leader, l.drain, l.handOverEtcd, l.reboot, l.uncordon)
}

// joinAfterBackendIsStuck has no drain, because osc-ccm would then unlink the VM, which is itself the cure.
func (l *lab) joinAfterBackendIsStuck(ctx context.Context) error {
	leader, err := l.leader(ctx)
	if err != nil {
		return err
	}
	keepDown := func(_ context.Context, n *node) error {
		l.say("The cloud keeps %s down until it is linked again", n.label)
		l.cloud.EditLoadBalancer(l.kubeAPI.Name, func(lb *simulator.LoadBalancer) {
			lb.Backends[slices.Index(lb.BackendIDs(), n.vm.ID)].Stuck = true
		})
		return nil
	}
	if err := inTurn(ctx, leader, l.handOverEtcd, keepDown, l.reboot); err != nil {
		return err
	}
	return l.replaceControlPlane(ctx, l.heirOf(leader))
}

// joinAfterRuleIsLost takes away the only rule that admits anyone to the API servers, while osc-ccm's leader reboots.
func (l *lab) joinAfterRuleIsLost(ctx context.Context) error {
	leader, err := l.leader(ctx)
	if err != nil {
		return err
	}
	var lost simulator.Rule
	loseRule := func(context.Context, *node) error {
		l.say("The cloud loses the rule for port %d", simulator.KubeAPIPort)
		l.cloud.EditGroup(l.infra.Groups.ControlPlane, func(g *simulator.Group) {
			i := slices.IndexFunc(g.Inbound, func(r simulator.Rule) bool { return r.From == simulator.KubeAPIPort })
			lost = g.Inbound[i]
			g.Inbound = slices.Delete(g.Inbound, i, i+1)
		})
		return nil
	}
	l.say("Rebooting %s", leader.label)
	if err := inTurn(ctx, leader, l.handOverEtcd, l.shutDown, loseRule, pause(rebootTime), l.boot); err != nil {
		return err
	}
	if err := l.replaceControlPlane(ctx, l.heirOf(leader)); err != nil {
		return err
	}
	if err := l.awaitSettled(ctx); err != nil {
		return err
	}
	// CAPOSC restores its own rules about once an hour. The next scenario should not have to do without it.
	l.cloud.EditGroup(l.infra.Groups.ControlPlane, func(g *simulator.Group) { g.Inbound = append(g.Inbound, lost) })
	return nil
}

// replaceControlPlane deletes the Machine of a control plane, so that Cluster API has to join a new one.
func (l *lab) replaceControlPlane(ctx context.Context, old *node) error {
	machine, err := l.machineOf(ctx, old)
	if err != nil {
		return err
	}
	// With a second member still away, etcd would lose its quorum.
	if err := l.awaitControlPlanes(ctx, old); err != nil {
		return err
	}
	return l.awaitReplaced(ctx, []*node{old}, func() error {
		l.say("Deleting the Machine of %s", old.label)
		_, err := l.manage(ctx, "", "delete", machine, "--wait=false")
		return err
	})
}

// addGuard follows docs/cluster-api.md.
func (l *lab) addGuard(ctx context.Context) error {
	secret, secretErr := l.clusterctl(ctx, "generate", "yaml", "--from", l.template("guard-secret.yaml"))
	patch, patchErr := l.clusterctl(ctx, "generate", "yaml", "--from", l.template("guard-patch.yaml"))
	if err := errors.Join(secretErr, patchErr); err != nil {
		return err
	}
	if _, err := l.manage(ctx, secret, "apply", "--filename=-"); err != nil {
		return err
	}
	l.guarded = true
	return l.roll(ctx, controlPlane, controlPlaneObject, addVariables(patch, l.endpointVariables()))
}

func (l *lab) replaceDeadWorker(ctx context.Context) error {
	hosts, err := l.webHosts(ctx)
	if err != nil || len(hosts) == 0 {
		return errors.Join(errors.New("found no worker with a pod"), err)
	}
	return l.awaitReplaced(ctx, hosts[:1], func() error {
		l.say("Killing %s", hosts[0].label)
		return l.crash(ctx, hosts[0])
	})
}
