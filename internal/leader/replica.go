// Package leader decides whether a controller process is ready, when it leads, and how it steps down.
//
// It replaces the HTTPS server and the election of k8s.io/cloud-provider. That framework has no /readyz, lets a
// process lead that cannot reach the cloud, and never releases its Lease.
package leader

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/component-base/metrics/prometheus/slis"
	genericapp "k8s.io/controller-manager/app"
	managed "k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/healthz"
	"k8s.io/controller-manager/pkg/leadermigration"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// eventSource is the name under which the framework would report the same events about the Lease.
const eventSource = "cloud-controller-manager"

// renewalTolerance is how long past the Lease's expiry a leader that is stuck still passes /healthz.
const renewalTolerance = 20 * time.Second

// Replica is one process among those that share a Lease.
type Replica struct {
	health   *healthz.MutableHealthzHandler
	stepDown func(cause error)
	fence    *fence
	// The server and the election run until life is cancelled, which Leave does by calling end.
	life context.Context
	end  context.CancelFunc

	mu sync.Mutex
	// election is nil until Join, and with --leader-elect=false.
	election *election
}

// New returns a replica that calls stepDown when it must no longer lead. The caller then stops its work, and calls
// Leave.
func New(stepDown func(cause error)) *Replica {
	life, end := context.WithCancel(context.Background())
	return &Replica{
		health:   healthz.NewMutableHealthzHandler(),
		stepDown: stepDown,
		fence:    newFence(stepDown),
		life:     life,
		end:      end,
	}
}

// CheckWrite returns an error if this replica has led, and another may lead by now.
// Call it just before a write is sent.
func (r *Replica) CheckWrite() error { return r.fence.check() }

// Provider is what a replica needs of the cloud provider.
type Provider interface {
	Contact() *Contact
	// VM returns the VM that the process runs on, or "" if that is not known.
	VM() cluster.VMID
	// Resign sets the conditions that the last leader wrote to Unknown. The cause says why no replica leads.
	Resign(ctx context.Context, cause error) error
}

// Join serves HTTPS, and returns once this replica may start the controllers.
// It changes the configuration so that the framework does neither again, and so that writes depend on the Lease.
func (r *Replica) Join(c *config.CompletedConfig, provider Provider) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	contact := provider.Contact()
	generic := &c.ComponentConfig.Generic
	events := kube.NewRecorder(r.life, c.Client, eventSource, record.CorrelatorOptions{})
	if err := r.fence.fenceClients(c); err != nil {
		return err
	}
	go contact.announce(r.life, events, subject(generic.LeaderElection), host)
	go contact.watchVacancy(r.life, c.Client, generic.LeaderElection, provider.Resign)
	if err := r.serve(c, contact); err != nil {
		return fmt.Errorf("cannot serve HTTPS: %w", err)
	}
	if !generic.LeaderElection.LeaderElect {
		return nil
	}
	// A leader migration needs two Leases, so the framework holds that election itself.
	if leadermigration.Enabled(generic) {
		c.Kubeconfig = r.fence.reportRenewals(c.Kubeconfig, generic.LeaderElection.RenewDeadline.Duration)
		<-contact.established
		return nil
	}
	self := resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID()), EventRecorder: events}
	e, err := r.startElection(c, provider, self)
	if err != nil {
		return fmt.Errorf("cannot stand for election; check the --leader-elect-* flags: %w", err)
	}
	generic.LeaderElection.LeaderElect = false
	<-e.won
	return nil
}

// serve offers the framework's pages and /readyz. An outage fails only /readyz, since a restart would not cure it.
func (r *Replica) serve(c *config.CompletedConfig, contact *Contact) error {
	if c.SecureServing == nil {
		return nil
	}
	mux := genericapp.NewBaseHandler(&c.ComponentConfig.Generic.Debugging, r.health)
	// This page could raise the log level to one at which client-go logs Secrets and tokens.
	mux.Unregister("/debug/flags/v")
	slis.SLIMetricsWithReset{}.Install(mux)
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		// Anyone may ask, so the cause, which can name the account's resources, is left to the event.
		if contact.lost() != nil {
			const message = "the Outscale API does not answer this replica; see the event " + reasonUnreachable
			http.Error(w, message, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "ok")
	})
	handler := genericapp.BuildHandlerChain(mux, &c.Authorization, &c.Authentication)
	_, _, err := c.SecureServing.Serve(handler, 0, r.life.Done())
	c.SecureServing = nil
	return err
}

func (r *Replica) startElection(
	c *config.CompletedConfig,
	provider Provider,
	self resourcelock.ResourceLockConfig,
) (*election, error) {
	settings := c.ComponentConfig.Generic.LeaderElection
	// With this time-out, one request that hangs does not cost the Lease.
	kubeconfig := rest.AddUserAgent(rest.CopyConfig(c.Kubeconfig), "leader-election")
	kubeconfig.Timeout = max(settings.RenewDeadline.Duration/2, time.Second)
	client, err := kubernetes.NewForConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	lockClient, err := kubernetes.NewForConfig(r.fence.reportRenewals(kubeconfig, settings.RenewDeadline.Duration))
	if err != nil {
		return nil, err
	}
	node := newOwnNode(provider.VM(), c.SharedInformers.Core().V1().Nodes().Lister(), client.CoreV1().Nodes())
	e, err := newElection(provider.Contact(), node, client, lockClient, settings, self)
	if err != nil {
		return nil, err
	}
	check := leaderelection.NewLeaderHealthzAdaptor(renewalTolerance)
	check.SetLeaderElection(e.elector)
	r.health.AddHealthChecker(check)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.election = e
	go e.run(r.life, r.stepDown)
	return e, nil
}

// Leave gives up the Lease, if this replica holds it. No other write follows.
func (r *Replica) Leave() {
	r.end()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.election == nil {
		return
	}
	r.fence.close(errors.New("this replica has given up the Lease"))
	ctx, cancel := context.WithTimeout(context.Background(), kube.Timeout)
	defer cancel()
	if err := r.election.release(ctx); err != nil {
		klog.ErrorS(err, "Cannot release the Lease; a standby will lead once it expires")
	}
}

// WithHealthChecks returns controllers that join this replica's /healthz as they start.
func (r *Replica) WithHealthChecks(
	controllers map[string]app.ControllerInitFuncConstructor,
) map[string]app.ControllerInitFuncConstructor {
	checked := map[string]app.ControllerInitFuncConstructor{}
	for name, controller := range controllers {
		construct := controller.Constructor
		controller.Constructor = func(
			init app.ControllerInitContext, c *config.CompletedConfig, provider cloudprovider.Interface,
		) app.InitFunc {
			return r.withHealthCheck(name, construct(init, c, provider))
		}
		checked[name] = controller
	}
	return checked
}

func (r *Replica) withHealthCheck(name string, start app.InitFunc) app.InitFunc {
	return func(ctx context.Context, controllerContext genericapp.ControllerContext) (managed.Interface, bool, error) {
		started, enabled, err := start(ctx, controllerContext)
		if checkable, ok := started.(managed.HealthCheckable); ok {
			r.health.AddHealthChecker(healthz.NamedHealthChecker(name, checkable.HealthChecker()))
		} else if enabled {
			r.health.AddHealthChecker(healthz.NamedPingChecker(name))
		}
		return started, enabled, err
	}
}
