package simulator

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

const (
	typeInternal       = "internal"
	typeInternetFacing = "internet-facing"
)

func (w *world) readLoadBalancers(req unpagedRequest) (object, *apiError) {
	listed := maps.Clone(w.LoadBalancers)
	maps.DeleteFunc(listed, func(_ string, lb *LoadBalancer) bool { return lb.Unlisted })
	return listing[LoadBalancer]{
		key: "LoadBalancers", resources: listed, render: w.renderLoadBalancer,
		filters: map[string]filter[LoadBalancer]{
			"LoadBalancerNames": by("", func(lb *LoadBalancer) string { return lb.Name }),
			"States":            by("", func(lb *LoadBalancer) string { return string(lb.State) }),
		},
	}.read(w, readRequest{Filters: req.Filters})
}

type createLoadBalancerRequest struct {
	common
	LoadBalancerName, LoadBalancerType, PublicIP string
	Subnets, SecurityGroups                      []string
	Listeners                                    []wireListener
	Tags                                         []wireTag
}

var loadBalancerName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?$`)

func (w *world) createLoadBalancer(req createLoadBalancerRequest) (object, *apiError) {
	wanted, err := w.describedLoadBalancer(req)
	if err != nil {
		return nil, err
	}
	if lb := w.loadBalancer(wanted.Name); lb != nil {
		same := lb.Internal == wanted.Internal && lb.SubnetID == wanted.SubnetID &&
			slices.Equal(lb.Listeners, wanted.Listeners)
		if !same || lb.State == Deleting || w.Behavior.refuses(RepeatCreateLoadBalancer) {
			return nil, conflict(codeAssumedConflict)
		}
		return w.loadBalancerResult(lb), nil
	}
	if req.PublicIP != "" {
		if wanted.PublicIP, err = w.freeAddressFor(&wanted, req.PublicIP); err != nil {
			return nil, err
		}
	}
	if exceeds(w.countLoadBalancers()+1, w.Quotas.LoadBalancers) {
		return nil, overQuota()
	}

	wanted.State, wanted.stateEnds = Provisioning, w.now.Add(w.Timing.Creation)
	rendered := w.renderLoadBalancer(w.addLoadBalancer(wanted))
	delete(rendered, "PrivateIp")
	return object{"LoadBalancer": rendered}, nil
}

func (w *world) describedLoadBalancer(req createLoadBalancerRequest) (lb LoadBalancer, err *apiError) {
	switch kind := cmp.Or(req.LoadBalancerType, typeInternetFacing); {
	case !loadBalancerName.MatchString(req.LoadBalancerName):
		return lb, invalid("%q is not a valid name", req.LoadBalancerName)
	case kind != typeInternal && kind != typeInternetFacing:
		return lb, invalid("%q is not a type of LBU", kind)
	case len(req.Subnets) != 1:
		return lb, invalid("give exactly one subnet")
	}
	subnet, err := get(w.Subnets, "subnet", req.Subnets[0])
	if err != nil {
		return lb, err
	}
	lb = LoadBalancer{
		Name:     req.LoadBalancerName,
		Internal: req.LoadBalancerType == typeInternal,
		SubnetID: subnet.ID,
		GroupIDs: req.SecurityGroups,
	}
	if err := w.checkGroups(subnet.NetID, lb.GroupIDs); err != nil {
		return lb, err
	}
	if lb.Listeners, err = w.withListeners(nil, req.Listeners); err != nil {
		return lb, err
	}
	lb.Tags, err = w.withTags(nil, req.Tags)
	return lb, err
}

// freeAddressFor returns the address that a request gives an LBU. An empty one
// asks for an address of Outscale's own.
func (w *world) freeAddressFor(lb *LoadBalancer, address string) (none netip.Addr, _ *apiError) {
	if lb.Internal {
		return none, invalid("an internal LBU has no public IP")
	}
	if address == "" {
		return w.alloc.address(w.alloc.ranges.Public), nil
	}
	ip, err := w.getPublicIPAt(address)
	if err != nil {
		return none, err
	}
	if ip.Address != lb.PublicIP && (ip.VMID != "" || w.held(ip)) {
		return none, conflict(codeAssumedConflict)
	}
	return ip.Address, nil
}

// changeable finds an LBU whose state lets it be changed.
func (w *world) changeable(name string) (*LoadBalancer, *apiError) {
	lb := w.loadBalancer(name)
	switch {
	case lb == nil:
		return nil, notFound(codeNoLoadBalancer)
	case lb.State == Deleting, w.busy(lb):
		return nil, busy()
	}
	return lb, nil
}

func (w *world) busy(lb *LoadBalancer) bool {
	return lb.State == Provisioning && w.Behavior.BusyWhileProvisioning ||
		lb.State == Reloading && w.Behavior.BusyWhileReloading
}

// reload follows every change to what an LBU does with traffic.
func (w *world) reload(lb *LoadBalancer) {
	if lb.State != Provisioning {
		lb.State, lb.stateEnds = Reloading, w.now.Add(w.Timing.Reload)
	}
}

// change edits an LBU. The function must change nothing if it refuses.
func (w *world) change(name string, edit func(*LoadBalancer) *apiError) (object, *apiError) {
	lb, err := w.changeable(name)
	if err != nil {
		return nil, err
	}
	if err := edit(lb); err != nil {
		return nil, err
	}
	w.reload(lb)
	return w.loadBalancerResult(lb), nil
}

type updateLoadBalancerRequest struct {
	common
	LoadBalancerName    string
	HealthCheck         *wireHealthCheck
	AccessLog           *accessLogUpdate
	SecurityGroups      []string
	PublicIP            *string
	SecuredCookies      *bool
	LoadBalancerPort    int
	ServerCertificateID *string
	PolicyNames         []string
}

func (w *world) updateLoadBalancer(req updateLoadBalancerRequest) (object, *apiError) {
	return w.change(req.LoadBalancerName, func(lb *LoadBalancer) *apiError {
		switch {
		case countSet(req.HealthCheck != nil, req.AccessLog != nil, req.SecurityGroups != nil,
			req.PublicIP != nil, req.SecuredCookies != nil, req.ServerCertificateID != nil, req.PolicyNames != nil) != 1:
			return invalid("give exactly one attribute")
		case req.HealthCheck != nil:
			if !req.HealthCheck.valid() {
				return invalid("the health check is out of range")
			}
			lb.Check, lb.checkedAt = HealthCheck(*req.HealthCheck), w.now
		case req.AccessLog != nil:
			return w.setAccessLog(lb, *req.AccessLog)
		case req.SecurityGroups != nil:
			if err := w.checkGroups(w.netOf(lb.SubnetID), req.SecurityGroups); err != nil {
				return err
			}
			lb.GroupIDs = w.groupsOrDefault(lb.SubnetID, req.SecurityGroups)
		case req.PublicIP != nil:
			return w.setPublicIP(lb, *req.PublicIP)
		case req.SecuredCookies != nil:
			lb.SecuredCookies = *req.SecuredCookies
		case req.PolicyNames != nil:
			return lb.setSticky(req.LoadBalancerPort, req.PolicyNames)
		default:
			return w.setCertificate(lb, req.LoadBalancerPort, *req.ServerCertificateID)
		}
		return nil
	})
}

func (w *world) setPublicIP(lb *LoadBalancer, address string) *apiError {
	addr, err := w.freeAddressFor(lb, address)
	if err != nil {
		return err
	}
	// A literal name has to follow the address, as a real one would.
	if lb.DNSName == lb.PublicIP.String() {
		lb.DNSName = addr.String()
	}
	lb.PublicIP = addr
	return nil
}

type wireHealthCheck struct {
	Protocol           string
	Port               int
	Path               string `json:",omitempty"`
	Interval           int    `json:"CheckInterval"`
	Timeout            int
	HealthyThreshold   int
	UnhealthyThreshold int
}

func (c wireHealthCheck) valid() bool {
	return knownProtocol(c.Protocol) && between(c.Port, 1, maxPort) &&
		(c.Path == "" || speaksHTTP(c.Protocol) && strings.HasPrefix(c.Path, "/")) &&
		between(c.Interval, 5, 600) && between(c.Timeout, 2, 60) &&
		between(c.HealthyThreshold, 2, 10) && between(c.UnhealthyThreshold, 2, 10)
}

type wireAccessLog struct {
	Enabled  bool   `json:"IsEnabled"`
	Bucket   string `json:"OsuBucketName,omitempty"`
	Prefix   string `json:"OsuBucketPrefix,omitempty"`
	Interval int    `json:"PublicationInterval"`
}

func (l wireAccessLog) over(current AccessLog) (_ AccessLog, valid bool) {
	l.Interval = cmp.Or(l.Interval, current.Interval)
	return AccessLog(l), (l.Interval == 5 || l.Interval == 60) && (!l.Enabled || l.Bucket != "")
}

// accessLogUpdate tells an empty prefix from none.
type accessLogUpdate struct {
	wireAccessLog
	OsuBucketPrefix *string
}

func (w *world) setAccessLog(lb *LoadBalancer, update accessLogUpdate) *apiError {
	log, valid := update.over(lb.AccessLog)
	switch prefix := update.OsuBucketPrefix; {
	case !valid:
		return invalid("access logs need a bucket and an interval of 5 or 60")
	case prefix == nil && w.Behavior.OmittedLogPrefixKept:
		log.Prefix = lb.AccessLog.Prefix
	case prefix == nil:
	case *prefix == "" && lb.AccessLog.Prefix == "" && w.Behavior.EmptyLogPrefixRefused:
		return invalid("OsuBucketPrefix is empty")
	default:
		log.Prefix = *prefix
	}
	lb.AccessLog = log
	return nil
}

type deleteLoadBalancerRequest struct {
	common
	LoadBalancerName string
}

func (w *world) deleteLoadBalancer(req deleteLoadBalancerRequest) (object, *apiError) {
	lb := w.loadBalancer(req.LoadBalancerName)
	switch {
	case lb == nil:
		return nil, notFound(codeNoLoadBalancer)
	case w.busy(lb):
		return nil, busy()
	case lb.State != Deleting:
		w.startDeletion(lb)
	case w.Behavior.DeleteDeleting != Accepted:
		return nil, w.Behavior.DeleteDeleting.refusal(busy(), codeNoLoadBalancer)
	}
	return w.loadBalancerResult(lb), nil
}

func (w *world) loadBalancerResult(lb *LoadBalancer) object {
	return object{"LoadBalancer": w.renderLoadBalancer(lb)}
}

func (lb *LoadBalancer) kind() string {
	if lb.Internal {
		return typeInternal
	}
	return typeInternetFacing
}

func (w *world) renderLoadBalancer(lb *LoadBalancer) object {
	rendered := object{
		"LoadBalancerName": lb.Name, "LoadBalancerType": lb.kind(), "State": lb.State, "DnsName": lb.DNSName,
		"PrivateIp":      lb.PrivateIP,
		"Listeners":      each(lb.Listeners, func(l Listener) listedListener { return w.renderListener(lb, l) }),
		"HealthCheck":    wireHealthCheck(lb.Check),
		"AccessLog":      wireAccessLog(lb.AccessLog),
		"BackendVmIds":   lb.BackendIDs(),
		"BackendIps":     []string{},
		"SecuredCookies": lb.SecuredCookies,
		"SecurityGroups": append([]string{}, lb.GroupIDs...),
		"Subnets":        []string{},
		"SubregionNames": []string{w.subregion(0)},
		"Tags":           renderTags(lb.Tags),
	}
	rendered["ApplicationStickyCookiePolicies"], rendered["LoadBalancerStickyCookiePolicies"] = lb.renderCookiePolicies()
	if subnet := w.Subnets[lb.SubnetID]; subnet != nil {
		rendered["NetId"], rendered["Subnets"], rendered["SubregionNames"] = subnet.NetID, []string{
			subnet.ID,
		}, []string{
			subnet.Subregion,
		}
	}
	if len(lb.GroupIDs) > 0 {
		rendered["SourceSecurityGroup"] = object{
			"SecurityGroupAccountId": accountID,
			"SecurityGroupName":      w.groupName(lb.GroupIDs[0]),
		}
	}
	if !lb.Internal && (lb.State != Provisioning || !w.Behavior.LatePublicIP) {
		rendered["PublicIp"] = lb.PublicIP
	}
	return rendered
}
