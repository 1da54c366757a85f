package annotations

import (
	"fmt"
	"math"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// annotation declares one annotation. The table below drives the parser. It also generates the reference
// page, the admission policy and a part of the chart's schema.
type annotation struct {
	// suffix follows osc-load-balancer- or aws-load-balancer-.
	suffix string
	// alias is one more suffix, with either prefix unless it says otherwise.
	alias string
	value value
	// preset is the default, as one would write it.
	preset string
	// fixed marks what cannot change once the Service has an LBU.
	fixed bool
	// freezes is what an unusable value leaves as it is.
	freezes model.Settings
	// trusted marks what reaches beyond the Service, and defaultable what --default-annotations may set.
	trusted, defaultable bool
	// guards marks what narrows access, decides what a port speaks, or holds an address. A misspelt key then counts as
	// a bad value.
	guards bool
	help   string
}

// settings are the annotations' values, before they are combined with each other and with the ports.
type settings struct {
	Result
	names                             []string
	nameLength, instances             int32
	zones                             []cluster.Zone
	subnets                           []cluster.SubnetID
	ips                               []model.PublicIP
	extraGroups                       []cluster.GroupID
	proxyPorts, tlsPorts              []string
	backendProtocol, checkProtocol    outscale.LBUProtocol
	certificate, checkPath, tlsPolicy string
	checkPort                         string
	scheme                            scheme
	deletionPolicy                    deletionPolicy
	crossZone                         bool
}

// The suffixes that other code names.
const (
	keyName          = "name"
	keyInternal      = "internal"
	keyInstances     = "instances"
	keyZones         = "subregions"
	keySubnets       = "subnet-id"
	keyIPs           = "ip-id"
	keyPool          = "ip-pool"
	keyGroups        = "security-group"
	keyExtraGroups   = "extra-security-groups"
	keyTargetLabels  = "target-node-labels"
	keyProxy         = "proxy-protocol"
	keyBackend       = "backend-protocol"
	keyCertificate   = "ssl-cert"
	keyTLSPorts      = "ssl-ports"
	keyTLSPolicy     = "ssl-negotiation-policy"
	keyCheckInterval = "healthcheck-interval"
	keyCheckTimeout  = "healthcheck-timeout"
	keyCheckFailures = "healthcheck-unhealthy-threshold"
	keyCheckPort     = "healthcheck-port"
	keyCheckProtocol = "healthcheck-protocol"
	keyCheckPath     = "healthcheck-path"
	keyLog           = "access-log-enabled"
	keyLogBucket     = "access-log-oos-bucket-name"
	keyIPMode        = "ingress-ipmode"
	keyPaused        = "paused"
	keyScheme        = "scheme"
	keyDraining      = "connection-draining-enabled"
	keyDeletion      = "deletion-policy"
	keyAdopt         = "adopt"
	keyShare         = "share"
	keyInvited       = "share-namespaces"
	keySecret        = "ssl-secret"
	keyCookieSeconds = "sticky-cookie-seconds"
	keyCookieName    = "sticky-cookie-name"
)

var protocols = []outscale.LBUProtocol{
	outscale.ProtocolTCP,
	outscale.ProtocolSSL,
	outscale.ProtocolHTTP,
	outscale.ProtocolHTTPS,
}

// annotations returns the table, bound to the settings that it fills.
func annotations(s *settings) []annotation {
	check := &s.HealthCheck
	return []annotation{
		{suffix: keyName, value: list(&s.names, anyText("names")).withRule(firstNameRule), fixed: true,
			freezes: model.Instances, trusted: true,
			help: "Names each LBU, with letters, digits and dashes. A name is cut to 32 characters. Without it, " +
				"the name is made from the Service's UID."},
		{suffix: "name-length", value: nameLength(&s.nameLength), preset: "32", fixed: true,
			freezes: model.Instances, trusted: true,
			help: "Cuts the LBU's name to this many characters. Any value outside 1 to 32 means 32."},
		{suffix: keyInternal, value: single(&s.Internal, booleanOrRange), preset: "false",
			freezes: model.Instances, defaultable: true, guards: true,
			help: "Makes the LBU internal, so that it has a private address and no public IP."},
		{suffix: keyScheme, value: single(&s.scheme, oneOf(schemeInternal, schemePublic)),
			freezes: model.Instances, guards: true,
			help: "Chooses the type as `internal` does, in AWS's words. If both are set, they must agree."},
		{suffix: keyInstances, value: integer(&s.instances, 1, 3, ""), preset: "1",
			freezes: model.Instances, guards: true,
			help: "Sets the number of LBUs. Each goes in its own subregion where possible, and forwards to all " +
				"backends."},
		{suffix: keyZones, value: list(&s.zones, zone),
			freezes: model.Instances,
			help: "Names the preferred subregion of each LBU. Without it, osc-ccm prefers those with the " +
				"most nodes."},
		{suffix: keySubnets, value: list(&s.subnets, subnetID),
			freezes: model.Instances, trusted: true, guards: true,
			help: "Names the subnet of each LBU. It wins over `subregions`."},
		{suffix: "retire-after-seconds", value: single(&s.RetireAfter, retirement),
			preset:  fmt.Sprint(DefaultRetirement.Seconds()),
			freezes: model.Retirement, defaultable: true,
			help: "Sets how long an LBU that was replaced, or is not needed any more, goes on serving after its " +
				"address has left the Service's status. Here `0` means that it stops at once."},
		{suffix: keyIPs, value: list(&s.ips, publicIP),
			freezes: model.PublicIPs, trusted: true, guards: true,
			help: "Gives each LBU a public IP that you have allocated. It wins over `ip-pool`. For a single " +
				"LBU, `spec.loadBalancerIP` does the same."},
		{suffix: keyPool, value: single(&s.IPPool, anyText("text")),
			freezes: model.PublicIPs, trusted: true, guards: true,
			help: "Takes a free public IP among those tagged `" + cluster.TagIPPool + "=<value>`."},
		{suffix: keyGroups, alias: awsPrefix + "security-groups", value: list(&s.AccessGroups, groupID),
			freezes: model.Groups, trusted: true, guards: true,
			help: "Names security groups of yours that decide who may connect. If the Service also has source " +
				"ranges, the ranges decide, and a group that admits other clients is detached. osc-ccm never " +
				"changes these groups."},
		{suffix: keyExtraGroups, value: list(&s.extraGroups, groupID),
			freezes: model.Groups, trusted: true, guards: true,
			help: "Names security groups whose clients may connect in addition to all others. They stay " +
				"attached even if they admit more than the source ranges."},
		{suffix: "additional-resource-tags", value: pairs(&s.Tags, CheckTag, tagRule),
			freezes: model.Tags, defaultable: true,
			help: "Adds these tags to the LBUs. They win over `--extra-loadbalancer-tags`."},
		{
			suffix:      "target-role",
			value:       single(&s.TargetRole, anyText("text")),
			preset:      "worker",
			freezes:     model.NodeRules,
			trusted:     true,
			defaultable: true,
			help: "Chooses which security group of a node gets the rules that admit the LBU: the one tagged `" +
				cluster.TagRolePrefix + "<value>`. It does not choose the nodes.",
		},
		// A misspelt key for this annotation only warns. An error would freeze the backends, so that no new node joins.
		{suffix: keyTargetLabels, value: nodeLabels(&s.TargetLabels, &s.TargetKeys),
			freezes: model.BackendSet,
			help:    "Makes only the Nodes that have all these labels backends. A key without `=` matches any value."},
		{suffix: keyProxy, value: list(&s.proxyPorts, nodePorts),
			freezes: model.Proxy, guards: true,
			help: "Lists the ports on which the LBU sends the PROXY header, which carries the client's address."},
		{suffix: keyBackend, value: single(&s.backendProtocol, oneOf(protocols...)), preset: "tcp",
			freezes: model.Listeners, guards: true,
			help: "Says which protocol the pods speak. With `https` or `ssl`, a port that has no certificate " +
				"forwards plain TCP."},
		{suffix: keyCertificate, value: single(&s.certificate, certificate), guards: true,
			help: "Names the server certificate with which the LBU ends TLS, by its Outscale Resource Name " +
				"(ORN). The port stays open when you change it."},
		{
			suffix: keySecret,
			value:  single(&s.Secret, objectName),
			guards: true,
			help: "Names a TLS Secret in the Service's namespace, to use in place of `ssl-cert`. The namespace " +
				"must be in `--tls-secret-namespaces`.",
		},
		{suffix: keyTLSPorts, value: list(&s.tlsPorts, frontPorts), preset: "*",
			freezes: model.Listeners, guards: true,
			help: "Lists the ports that use the certificate."},
		{suffix: keyCheckInterval, value: integer(&check.Interval, 5, 600, "seconds"), preset: "10",
			freezes: model.CheckTiming, defaultable: true,
			help: "Sets the time between two checks of a backend. For a check of kube-proxy the default is 5, " +
				"unless the time-out is longer than that."},
		{suffix: keyCheckTimeout, value: integer(&check.Timeout, 2, 60, "seconds"), preset: "5",
			freezes: model.CheckTiming, defaultable: true,
			help: "Sets the time that a backend has to answer a check. For a check of kube-proxy the " +
				"default is 2."},
		{suffix: "healthcheck-healthy-threshold", value: integer(&check.HealthyThreshold, 2, 10, ""), preset: "2",
			freezes: model.CheckTiming, defaultable: true,
			help: "Sets how many checks in a row a backend must pass to get traffic."},
		{suffix: keyCheckFailures, value: integer(&check.UnhealthyThreshold, 2, 10, ""), preset: "3",
			freezes: model.CheckTiming, defaultable: true,
			help: "Sets how many checks in a row a backend must fail to get no more traffic. For a check of " +
				"kube-proxy the default is 2."},
		{suffix: keyCheckPort, value: single(&s.checkPort, checkPort),
			freezes: model.HealthCheck,
			help: "Names the port to check: a port of the Service by name or number, any other port of the " +
				"node, or `traffic-port`. Without it, the [default check](guides/health-checks.md) applies."},
		{suffix: keyCheckProtocol, value: single(&s.checkProtocol, oneOf(protocols...)),
			freezes: model.HealthCheck,
			help: "Sets the protocol of the check on `healthcheck-port`. Without it, the check uses HTTP if " +
				"there is a path, and TCP otherwise."},
		{suffix: keyCheckPath, value: single(&s.checkPath, urlPath),
			freezes: model.HealthCheck,
			help:    "Sets the path of an HTTP or HTTPS check on `healthcheck-port`."},
		{suffix: keyLog, value: single(&s.AccessLog.Enabled, boolean), preset: "false",
			freezes: model.AccessLog, defaultable: true,
			help: "Makes the LBU publish access logs to a bucket of Outscale's object storage."},
		{suffix: "access-log-emit-interval", value: single(&s.AccessLog.Interval, logInterval), preset: "60",
			freezes: model.AccessLog, defaultable: true,
			help: "Sets how often the LBU publishes an access log."},
		{suffix: keyLogBucket, alias: "access-log-s3-bucket-name", value: single(&s.AccessLog.Bucket, anyText("text")),
			freezes: model.AccessLog, defaultable: true,
			help: "Names the bucket for the access logs."},
		{
			suffix:      "access-log-oos-bucket-prefix",
			alias:       "access-log-s3-bucket-prefix",
			value:       single(&s.AccessLog.Prefix, anyText("text")),
			freezes:     model.AccessLog,
			defaultable: true,
			help:        "Names the folder for the access logs in that bucket.",
		},
		{
			suffix:      keyDraining,
			value:       single(&s.Attributes.Draining, boolean),
			freezes:     model.Attributes,
			defaultable: true,
			help: "Lets open connections finish when a backend is removed from the LBU. Unless you set it to " +
				"`false`, osc-ccm turns it on before it removes a running node.",
		},
		{
			suffix:      "connection-draining-timeout",
			value:       integer(&s.Attributes.DrainingTimeout, 1, 3600, "seconds"),
			preset:      "300",
			freezes:     model.Attributes,
			defaultable: true,
			help:        "Sets how long those open connections may take to finish.",
		},
		{suffix: "connection-idle-timeout", value: integer(&s.Attributes.IdleTimeout, 1, 3600, "seconds"), preset: "60",
			freezes: model.Attributes, defaultable: true,
			help: "Sets how long a connection may be silent before the LBU closes it."},
		{suffix: "ingress-address", value: single(&s.Address, oneOf(Hostname, IP, Both)), preset: "hostname",
			freezes: model.Status, defaultable: true,
			help: "Says whether the Service's status shows the host name of each LBU, its IP, or both."},
		{
			suffix:      keyIPMode,
			value:       single(&s.IPMode, oneOf(v1.LoadBalancerIPModeProxy, v1.LoadBalancerIPModeVIP)),
			preset:      "Proxy",
			freezes:     model.Status,
			defaultable: true,
			help: "Sets the `ipMode` of an IP in the status. With `VIP`, clients inside the cluster bypass the " +
				"LBU, so they get neither its TLS nor its PROXY header.",
		},
		{
			suffix:  keyCookieSeconds,
			value:   integer(&s.Cookie.Seconds, 1, math.MaxInt32, "seconds"),
			freezes: model.Cookies,
			help: "Keeps a session on one node for this long, with a cookie that the LBU sets on HTTP and HTTPS " +
				"ports. With `1`, the cookie lasts for the browser's session.",
		},
		{suffix: keyCookieName, value: single(&s.Cookie.Name, cookieName),
			freezes: model.Cookies,
			help:    "Keeps a session on one node by following your application's cookie of this name."},
		{
			suffix:      keyDeletion,
			value:       single(&s.deletionPolicy, oneOf(deleteLBU, retainLBU)),
			preset:      "delete",
			defaultable: true,
			guards:      true,
			help: "With `retain`, osc-ccm closes the LBU when the Service is deleted, and keeps it with its " +
				"address. A typo in this key or its value also retains the LBU.",
		},
		{suffix: keyAdopt, value: list(&s.Adopt, lbuName), fixed: true,
			freezes: model.Instances, trusted: true, guards: true,
			help: "Takes the retained LBU of this name. That LBU must have belonged to the same namespace."},
		{suffix: keyShare, value: single(&s.Share, shareKey), fixed: true,
			freezes: model.Instances, trusted: true, guards: true,
			help: "Puts all Services with the same value on one LBU. The value belongs to the namespace that " +
				"first used it."},
		{suffix: keyInvited, value: list(&s.Invited, namespaceOrAll),
			help: "Lists other namespaces that may join the shared LBU. It counts only on a Service in the " +
				"namespace that owns the `share` value."},
		{suffix: "apply-kept-settings", value: single(&s.ApplyKept, boolean), preset: "false",
			help: "Applies all the settings that osc-ccm " +
				"[left as they were](migration.md#what-a-takeover-keeps) at a takeover or an upgrade."},
		{suffix: keyPaused, value: single(&s.Paused, boolean), preset: "false",
			help: "Makes osc-ccm report changes that others make in the cloud, and not repair them. It still " +
				"applies edits of the Service, changes of the Nodes and a deletion."},
		{suffix: keyTLSPolicy, value: single(&s.tlsPolicy, anyText("text")),
			help: "Has no effect, as in v1 of Outscale's controller. A policy that its v0 has set stays until " +
				"the listener is replaced."},
		{suffix: "cross-zone-load-balancing-enabled", value: single(&s.crossZone, boolean),
			help: "Has no effect, because an LBU always reaches every subregion."},
	}
}
