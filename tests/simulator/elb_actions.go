package simulator

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
)

const maxConnectionTimeout = 3600

func elbInvalid() *apiError { return elbError(http.StatusBadRequest, "ValidationError") }

func (w *world) elbLoadBalancer(name string) (*LoadBalancer, *apiError) {
	lb := w.loadBalancer(name)
	if lb == nil || lb.State == Provisioning && w.Behavior.ELBHidesProvisioning {
		return nil, elbError(http.StatusBadRequest, "LoadBalancerNotFound")
	}
	return lb, nil
}

// elbChange edits an LBU. The function must change nothing if it refuses.
func (w *world) elbChange(f form, edit func(*LoadBalancer) *apiError) *apiError {
	lb, err := w.elbLoadBalancer(f.Get("LoadBalancerName"))
	if err != nil {
		return err
	}
	if lb.State == Deleting || w.busy(lb) {
		return Busy.refusal(ELB, &w.Behavior)
	}
	if err := edit(lb); err != nil {
		return err
	}
	w.reload(lb)
	return nil
}

func (w *world) describeLoadBalancers(f form) ([]element, *apiError) {
	names := f.members("LoadBalancerNames", "")
	for _, name := range names {
		if _, err := w.elbLoadBalancer(name); err != nil {
			return nil, err
		}
	}
	const largestPage = 400
	limit := f.number("PageSize", largestPage)
	if !between(limit, 1, largestPage) {
		return nil, elbInvalid()
	}
	limit = min(limit, cmp.Or(w.Behavior.PageSize, limit))

	var page, marker []element
	for _, lb := range inOrder(w.LoadBalancers) {
		if _, hidden := w.elbLoadBalancer(
			lb.Name,
		); hidden != nil || lb.Name < f.Get("Marker") ||
			names != nil && !slices.Contains(names, lb.Name) {
			continue
		}
		if len(page) == limit {
			marker = []element{leaf("NextMarker", lb.Name)}
			break
		}
		page = append(page, w.describe(lb))
	}
	return append(marker, node("LoadBalancerDescriptions", page...)), nil
}

func (w *world) describe(lb *LoadBalancer) element {
	onListeners, onBackends := map[int][]string(nil), lb.BackendPolicies
	if w.Behavior.ProxyPolicyOnListeners {
		onListeners, onBackends = onBackends, nil
	}
	listeners := each(lb.Listeners, func(l Listener) element {
		listener := node("Listener",
			leaf("Protocol", l.Protocol), leaf("LoadBalancerPort", l.Port),
			leaf("InstanceProtocol", l.BackendProtocol), leaf("InstancePort", l.BackendPort))
		if l.CertificateID != "" {
			listener.Children = append(listener.Children, leaf("SSLCertificateId", l.CertificateID))
		}
		return node("member", listener, list("PolicyNames", onListeners[l.BackendPort]))
	})
	backendServers := each(slices.Sorted(maps.Keys(onBackends)), func(port int) element {
		return node("member", leaf("InstancePort", port), list("PolicyNames", onBackends[port]))
	})
	check := lb.Check
	return node(
		"member",
		leaf("LoadBalancerName", lb.Name),
		leaf("DNSName", lb.DNSName),
		leaf("Scheme", lb.kind()),
		leaf("VPCId", w.netOf(lb.SubnetID)),
		list("SecurityGroups", lb.GroupIDs),
		node("ListenerDescriptions", listeners...),
		node("BackendServerDescriptions", backendServers...),
		node("Policies", list("OtherPolicies", slices.Sorted(maps.Keys(lb.Policies)))),
		node(
			"Instances",
			each(lb.Backends, func(b Backend) element { return node("member", leaf("InstanceId", b.VMID)) })...),
		node("HealthCheck",
			leaf("Target", fmt.Sprintf("%s:%d%s", check.Protocol, check.Port, check.Path)),
			leaf("Interval", check.Interval), leaf("Timeout", check.Timeout),
			leaf("HealthyThreshold", check.HealthyThreshold), leaf("UnhealthyThreshold", check.UnhealthyThreshold)),
	)
}

func (w *world) describeAttributes(f form) ([]element, *apiError) {
	lb, err := w.elbLoadBalancer(f.Get("LoadBalancerName"))
	if err != nil {
		return nil, err
	}
	return []element{lb.attributes()}, nil
}

func (lb *LoadBalancer) attributes() element {
	log := node("AccessLog", leaf("Enabled", lb.AccessLog.Enabled), leaf("EmitInterval", lb.AccessLog.Interval))
	if lb.AccessLog.Bucket != "" {
		log.Children = append(
			log.Children,
			leaf("S3BucketName", lb.AccessLog.Bucket),
			leaf("S3BucketPrefix", lb.AccessLog.Prefix),
		)
	}
	return node("LoadBalancerAttributes",
		node("ConnectionSettings", leaf("IdleTimeout", lb.IdleTimeout)),
		node("ConnectionDraining", leaf("Enabled", lb.Draining), leaf("Timeout", lb.DrainTimeout)),
		log)
}

func (w *world) modifyAttributes(f form) (result []element, _ *apiError) {
	const prefix = "LoadBalancerAttributes."
	err := w.elbChange(f, func(lb *LoadBalancer) *apiError {
		idle := f.number(prefix+"ConnectionSettings.IdleTimeout", lb.IdleTimeout)
		drain := f.number(prefix+"ConnectionDraining.Timeout", lb.DrainTimeout)
		log, valid := lb.AccessLog, true
		if f.Has(prefix + "AccessLog.Enabled") {
			log, valid = wireAccessLog{
				Enabled:  f.Get(prefix+"AccessLog.Enabled") == "true",
				Bucket:   f.Get(prefix + "AccessLog.S3BucketName"),
				Prefix:   f.Get(prefix + "AccessLog.S3BucketPrefix"),
				Interval: f.number(prefix+"AccessLog.EmitInterval", 0),
			}.over(lb.AccessLog)
		}
		if !valid || !between(idle, 1, maxConnectionTimeout) || !between(drain, 1, maxConnectionTimeout) {
			return elbInvalid()
		}
		lb.IdleTimeout, lb.DrainTimeout, lb.AccessLog = idle, drain, log
		if f.Has(prefix + "ConnectionDraining.Enabled") {
			lb.Draining = f.Get(prefix+"ConnectionDraining.Enabled") == "true"
		}
		result = []element{leaf("LoadBalancerName", lb.Name), lb.attributes()}
		return nil
	})
	return result, err
}

func (w *world) createPolicy(f form) ([]element, *apiError) {
	return nil, w.elbChange(f, func(lb *LoadBalancer) *apiError {
		name := f.Get("PolicyName")
		_, taken := lb.Policies[name]
		switch {
		case f.Get("PolicyTypeName") != "ProxyProtocolPolicyType":
			return elbError(http.StatusBadRequest, "PolicyTypeNotFound")
		case name == "" || !slices.Equal(f.members("PolicyAttributes", ".AttributeName"), []string{"ProxyProtocol"}):
			return elbInvalid()
		case taken:
			return elbError(http.StatusBadRequest, "DuplicatePolicyName")
		}
		lb.Policies[name] = f.Get("PolicyAttributes.member.1.AttributeValue") == "true"
		return nil
	})
}

func (w *world) setBackendPolicies(f form) ([]element, *apiError) {
	return nil, w.elbChange(f, func(lb *LoadBalancer) *apiError {
		port, names := f.number("InstancePort", 0), f.members("PolicyNames", "")
		switch {
		case !between(port, 1, maxPort) || names == nil && !f.Has("PolicyNames"):
			return elbInvalid()
		case slices.ContainsFunc(names, func(name string) bool { _, ok := lb.Policies[name]; return !ok }):
			return elbError(http.StatusBadRequest, "PolicyNotFound")
		case w.Behavior.PolicyNeedsListener && !lb.usesBackendPort(port):
			return elbError(http.StatusConflict, "InvalidConfigurationRequest")
		case names == nil:
			delete(lb.BackendPolicies, port)
		default:
			lb.BackendPolicies[port] = names
		}
		return nil
	})
}
