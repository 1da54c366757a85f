package outscale

import (
	"cmp"
	"slices"
	"strings"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

type lbuJSON struct {
	LoadBalancerName    cluster.LBUName
	LoadBalancerType    string
	State               LBUState
	NetID               cluster.NetID
	Subnets             []cluster.SubnetID
	DNSName             string
	PublicIP, PrivateIP string
	SecurityGroups      []cluster.GroupID
	Listeners           []listenerJSON
	BackendVMIDs        []cluster.VMID
	Tags                []tagJSON
	HealthCheck         struct {
		Protocol, Path                       string
		Port                                 Port
		CheckInterval, Timeout               int32
		HealthyThreshold, UnhealthyThreshold int32
	}
	AccessLog struct {
		IsEnabled                      bool
		OsuBucketName, OsuBucketPrefix string
		PublicationInterval            int32
	}
	ApplicationStickyCookiePolicies  []struct{ PolicyName, CookieName string }
	LoadBalancerStickyCookiePolicies []struct {
		PolicyName             string
		CookieExpirationPeriod int32
	}
}

type listenerJSON struct {
	LoadBalancerPort, BackendPort         Port
	LoadBalancerProtocol, BackendProtocol string
	ServerCertificateID                   string
	PolicyNames                           []string
}

func newLBU(w lbuJSON) *LBU {
	check := w.HealthCheck
	log := w.AccessLog
	slices.Sort(w.BackendVMIDs)
	lbu := &LBU{
		Name:      w.LoadBalancerName,
		State:     cmp.Or(w.State, LBUActive),
		Internal:  w.LoadBalancerType == "internal",
		Net:       w.NetID,
		DNSName:   w.DNSName,
		PublicIP:  parseAddr(w.PublicIP),
		PrivateIP: parseAddr(w.PrivateIP),
		Groups:    w.SecurityGroups,
		Listeners: lists.Map(w.Listeners, newListener),
		HealthCheck: HealthCheck{
			Protocol:           lbuProtocol(check.Protocol),
			Port:               check.Port,
			Interval:           check.CheckInterval,
			Timeout:            check.Timeout,
			HealthyThreshold:   check.HealthyThreshold,
			UnhealthyThreshold: check.UnhealthyThreshold,
		},
		AccessLog: AccessLog{
			Enabled:  log.IsEnabled,
			Interval: log.PublicationInterval,
			Bucket:   log.OsuBucketName,
			Prefix:   log.OsuBucketPrefix,
		},
		Backends: slices.Compact(w.BackendVMIDs),
		Tags:     tagsOf(w.Tags),
	}
	// A path left over from an HTTP check means nothing to a TCP one.
	if p := lbu.HealthCheck.Protocol; p == ProtocolHTTP || p == ProtocolHTTPS {
		lbu.HealthCheck.Path = cmp.Or(check.Path, "/")
	}
	if len(w.Subnets) > 0 {
		lbu.Subnet = w.Subnets[0]
	}
	SortListeners(lbu.Listeners)
	lbu.readCookiePolicies(w)
	return lbu
}

func newListener(w listenerJSON) Listener {
	return Listener{
		Port:            w.LoadBalancerPort,
		Protocol:        lbuProtocol(w.LoadBalancerProtocol),
		BackendPort:     w.BackendPort,
		BackendProtocol: lbuProtocol(w.BackendProtocol),
		Certificate:     w.ServerCertificateID,
	}
}

func wireListener(l Listener) osc.ListenerForCreation {
	return osc.ListenerForCreation{
		LoadBalancerPort:     int32(l.Port),
		LoadBalancerProtocol: string(l.Protocol),
		BackendPort:          int32(l.BackendPort),
		BackendProtocol:      optional(l.BackendProtocol),
		ServerCertificateId:  optional(l.Certificate),
	}
}

func lbuProtocol(s string) LBUProtocol { return LBUProtocol(strings.ToUpper(s)) }
