package commands

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli"
	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/internal/cli/preview"
	"github.com/osc-ccm/osc-ccm/internal/cli/status"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const annotationPrefix = "service.beta.kubernetes.io/osc-load-balancer-"

// world is a cluster with two workers, and a controller that runs.
type world struct {
	*testing.T
	*inproc.World
	workers []simulator.VM
	// cloudOnly takes the kubeconfig from the commands.
	cloudOnly bool
	// options are the flags of the commands. The controller always serves the class canary too.
	options loadbalancer.Options
}

func run(t *testing.T, quotas simulator.Quotas, test func(*world)) {
	t.Helper()
	options := simulator.Options{Quotas: quotas, Timing: simulator.Timing{Latency: time.Millisecond, Deletion: 20 * time.Second}}
	inproc.Run(t, options, simulator.ClusterSpec{}, func(t *testing.T, base *inproc.World) {
		w := &world{T: t, World: base}
		for range 2 {
			spec := w.Cluster.Worker(0)
			spec.OtherPorts = simulator.Answers200
			w.workers = append(w.workers, w.Join(spec))
		}
		w.Launch(func(ctx context.Context, env controller.Env) func() {
			balancers := loadbalancer.New(env, loadbalancer.Options{Class: "canary"})
			return func() { balancers.Run(ctx, 4) }
		})
		test(w)
	})
}

func (w *world) settle() { w.Pass(4 * inproc.Period) }

// create makes a Service, given as namespace/name, with annotations given as suffix=value. It returns once the controller is done.
func (w *world) create(key string, ports []int32, annotations ...string) *v1.Service {
	namespace, name, _ := strings.Cut(key, "/")
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: w.Kube.NewUID(), CreationTimestamp: metav1.Now()},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{Name: fmt.Sprint("port-", port), Protocol: v1.ProtocolTCP, Port: port})
	}
	annotate(service, annotations...)
	w.Kube.CreateService(service)
	w.settle()
	return w.Kube.Service(namespace, name)
}

func annotate(service *v1.Service, annotations ...string) {
	for _, annotation := range annotations {
		suffix, value, _ := strings.Cut(annotation, "=")
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationPrefix+suffix, value)
	}
}

func (w *world) edit(service *v1.Service, change func(*v1.Service)) {
	_, err := w.Kube.UpdateService(service.Namespace, service.Name, func(s *v1.Service) error {
		change(s)
		return nil
	})
	require.NoError(w, err)
	w.settle()
}

func (w *world) delete(service *v1.Service) {
	w.edit(service, func(s *v1.Service) { s.DeletionTimestamp = new(metav1.Now()) })
}

// orphan stops the controller, and removes a Service behind its back.
func (w *world) orphan(service *v1.Service) {
	w.Kill()
	w.Kube.LoseService(service.Namespace, service.Name)
}

func (w *world) lbu(name string) simulator.LoadBalancer {
	lbu, ok := w.Cloud.LoadBalancer(name)
	require.True(w, ok, "there is no LBU %s", name)
	return lbu
}

func (w *world) deny(actions ...string) {
	all := slices.Concat(simulator.Actions(simulator.OAPI), simulator.Actions(simulator.ELB))
	w.Cloud.AllowOnly(slices.DeleteFunc(all, func(action string) bool { return slices.Contains(actions, action) })...)
}

func (w *world) kube() loadbalancer.Cluster {
	if w.cloudOnly {
		return loadbalancer.Cluster{}
	}
	services, nodes, err := w.Objects(w.Life)
	require.NoError(w, err)
	return loadbalancer.Cluster{Services: services, Nodes: nodes, Client: w.Client()}
}

func (w *world) doctorRequest(only target.Selection) doctor.Request {
	req := doctor.Request{Cluster: w.kube(), LoadBalancers: w.options, Only: only}
	req.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, nil }
	req.Endpoint.AddFlags(pflag.NewFlagSet("", pflag.ContinueOnError))
	return req
}

func (w *world) tryDoctor(only target.Selection) (doctor.Report, error) {
	return doctor.Examine(w.Life, w.Inventory(), w.doctorRequest(only))
}

func (w *world) doctor(names ...string) doctor.Report {
	report, err := w.tryDoctor(target.Selection{Names: names})
	require.NoError(w, err)
	return report
}

// fix returns the fix of a Service's first broken hop.
func (w *world) fix(name string) string {
	report := w.doctor(name)
	findings := report.Subjects[0].Findings
	i := slices.IndexFunc(findings, func(f doctor.Finding) bool { return f.State == network.Broken })
	require.GreaterOrEqual(w, i, 0, report)
	return findings[i].Hop.Fix
}

func (w *world) plan() preview.Report {
	report, err := preview.Make(w.Life, w.Inventory(), preview.Request{Cluster: w.kube(), LoadBalancers: w.options})
	require.NoError(w, err)
	return report
}

func (w *world) status() status.Report {
	report, err := status.Read(w.Life, w.Inventory(), status.Request{Cluster: w.kube(), LoadBalancers: w.options})
	require.NoError(w, err)
	return report
}

// table returns the text of status with single blanks between its cells.
func (w *world) table() string {
	var lines []string
	for line := range strings.Lines(w.status().String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n")
}

func (w *world) cleaner(retained ...cluster.LBUName) cli.Cleaner {
	return cli.Cleaner{Inventory: w.Inventory(), ReadCluster: w.Objects, Retained: retained}
}
