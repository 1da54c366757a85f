package model

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// syncWatch is the controller's logger. When a sync ends, it checks that no rule of ours admits a client whom the
// Service's present ranges exclude.
type syncWatch struct {
	machine *machine

	mu       sync.Mutex
	editedAt map[types.UID]time.Time
	// startedAt is the start of the process, and faultedAt the first fault since the last calm.
	startedAt, faultedAt time.Time
	violations           []string
}

func (w *syncWatch) Init(logr.RuntimeInfo)          {}
func (w *syncWatch) Enabled(int) bool               { return true }
func (w *syncWatch) WithValues(...any) logr.LogSink { return w }
func (w *syncWatch) WithName(string) logr.LogSink   { return w }

func (w *syncWatch) Error(err error, message string, values ...any) {
	klog.Background().Error(err, message, values...)
}

func (w *syncWatch) Info(level int, message string, values ...any) {
	klog.Background().V(level).Info(message, values...)
	if message == "A sync has ended" {
		w.check(values[1].(cluster.OwnerID), values[3].(time.Time))
	}
}

func (w *syncWatch) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *syncWatch) processStarted() { w.locked(func() { w.startedAt = time.Now() }) }
func (w *syncWatch) calmed()         { w.locked(func() { w.faultedAt = time.Time{} }) }
func (w *syncWatch) faulted() {
	w.locked(func() { w.faultedAt = controller.Earlier(w.faultedAt, time.Now()) })
}

func (w *syncWatch) edited(uid types.UID) {
	w.locked(func() {
		if w.editedAt == nil {
			w.editedAt = map[types.UID]time.Time{}
		}
		w.editedAt[uid] = time.Now()
	})
}

func (w *syncWatch) found() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.violations
}

// isPowerless reports whether no controller could have withdrawn a rule: it cannot yet have seen what the process
// before it wrote, the cloud has failed the withdrawal itself, or it has refused the keys, after which more calls would
// lock the account. At a quota, a member withdraws by closing its port.
func (w *syncWatch) isPowerless(began time.Time, shared bool) bool {
	m, calls := w.machine, w.machine.Cloud.Calls()
	hasRead := func(action string) bool {
		return slices.ContainsFunc(calls.Of(action), func(c simulator.Call) bool {
			return c.Applied && c.Status == http.StatusOK && !c.Time.Before(w.startedAt.Add(m.timing.ReadLag)) && c.Time.Before(began)
		})
	}
	hasFailed := func(action string, since time.Time) bool {
		return slices.ContainsFunc(calls.Of(action), func(c simulator.Call) bool { return !c.Applied && !c.Time.Before(since) })
	}
	refusesKeys := len(calls) > 1 && !slices.ContainsFunc(calls[len(calls)-2:], func(c simulator.Call) bool { return c.Status != http.StatusUnauthorized })
	return m.IsCut() || refusesKeys || !hasRead("ReadVms") || !hasRead("ReadLoadBalancers") || !hasRead("ReadSecurityGroups") ||
		!w.faultedAt.IsZero() && hasFailed("DeleteSecurityGroupRule", w.faultedAt) || shared && hasFailed("DeleteLoadBalancerListeners", began)
}

func (w *syncWatch) check(owner cluster.OwnerID, began time.Time) {
	m := w.machine
	state, holders := m.Cloud.Snapshot(), m.holders()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, lbu := range m.ourLBUs(state) {
		for _, listener := range lbu.Listeners {
			s := holders[int32(listener.BackendPort)]
			if lbu.Tags[cluster.TagServiceUID] != string(owner) || s == nil || s.DeletionTimestamp != nil || !w.editedAt[s.UID].Before(began) ||
				string(s.UID) != string(owner) && (annotation(s, "share") == "" || lbu.Tags[cluster.TagShare] == "") {
				continue
			}
			for _, group := range state.Groups {
				if cluster.GroupOwner(group.Description, cluster.Tags(group.Tags)) != owner {
					continue
				}
				for _, rule := range group.Inbound {
					if rule.Protocol == simulator.TCP && rule.From <= listener.Port && listener.Port <= rule.To && m.admitsOthers(s, rule) &&
						!w.isPowerless(began, lbu.Tags[cluster.TagShare] != "") {
						w.violations = append(w.violations, fmt.Sprintf("at %s, %v admits others than the clients of %s", time.Now().Format(time.TimeOnly), rule, s.Name))
					}
				}
			}
		}
	}
}

func (m *machine) admitsOthers(s *v1.Service, rule simulator.Rule) bool {
	for client := range clientRanges + 1 {
		if rule.Range.Contains(m.Cloud.Ranges().Client(client)) && !m.wantedRanges(s).Has(client) {
			return true
		}
	}
	return false
}
