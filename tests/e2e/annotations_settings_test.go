package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestAnnotationsSetTheLBUsSettingsWhenSetChangedAndRemoved(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{NodePortsClosed: true}})
	s.joinWorkers(1)
	s.start(testbed.Command{Args: []string{"--extra-loadbalancer-tags=team=platform"}})

	s.tell(map[string]story{
		"check": {func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
			return fmt.Sprint(lbu.Check)
		}, []step{
			{want: "{HTTP 9000 /up 20 10 4 5}", keys: keys{
				"healthcheck-port":                "9000",
				"healthcheck-path":                "/up",
				"healthcheck-interval":            "20",
				"healthcheck-timeout":             "10",
				"healthcheck-healthy-threshold":   "4",
				"healthcheck-unhealthy-threshold": "5",
			}},
			{want: "{HTTPS 9000 /ready 30 2 3 6}", keys: keys{
				"healthcheck-port":                       "9000",
				"healthcheck-path":                       "/ready",
				"healthcheck-protocol":                   "https",
				"aws-load-balancer-healthcheck-interval": "30",
				"healthcheck-timeout":                    "2",
				"healthcheck-healthy-threshold":          "3",
				"healthcheck-unhealthy-threshold":        "6",
			}},
			{want: "{SSL 9000  10 5 2 3}", keys: keys{"healthcheck-port": "9000", "healthcheck-protocol": "ssl"}},
			{want: "{HTTP 10256 /healthz 5 2 2 2}"},
		}},
		"log": {
			func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
				if !lbu.AccessLog.Enabled {
					return "off"
				}
				return fmt.Sprint(lbu.AccessLog)
			},
			[]step{
				{want: "{true logs web 5}", keys: keys{
					"access-log-enabled":           "true",
					"access-log-oos-bucket-name":   "logs",
					"access-log-oos-bucket-prefix": "web",
					"access-log-emit-interval":     "5",
				}},
				{want: "{true audit shop 60}", keys: keys{
					"aws-load-balancer-access-log-enabled":          "yes",
					"aws-load-balancer-access-log-s3-bucket-name":   "audit",
					"aws-load-balancer-access-log-s3-bucket-prefix": "shop",
					"aws-load-balancer-access-log-emit-interval":    "60",
				}},
				{
					want: "{true audit  5}",
					keys: keys{
						"access-log-enabled":         "true",
						"access-log-oos-bucket-name": "audit",
						"access-log-emit-interval":   "5",
					},
				},
				{
					want: "{true audit  60}",
					keys: keys{"access-log-enabled": "true", "access-log-oos-bucket-name": "audit"},
				},
				{want: "off"},
			},
		},
		"connections": {
			func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
				if !lbu.Draining {
					return fmt.Sprint("idle ", lbu.IdleTimeout)
				}
				return fmt.Sprint("idle ", lbu.IdleTimeout, ", drain ", lbu.DrainTimeout)
			},
			[]step{
				{
					want: "idle 90, drain 20",
					keys: keys{
						"connection-idle-timeout":     "90",
						"connection-draining-enabled": "true",
						"connection-draining-timeout": "20",
					},
				},
				{
					want: "idle 600, drain 40",
					keys: keys{
						"connection-idle-timeout":     "600",
						"connection-draining-enabled": "true",
						"connection-draining-timeout": "40",
					},
				},
				{want: "idle 60, drain 300", keys: keys{"connection-draining-enabled": "true"}},
				// Without the annotation it stays on, since an unlink may be what turned it on.
				{want: "idle 70, drain 300", keys: keys{"connection-idle-timeout": "70"}},
				{want: "idle 60", keys: keys{"connection-draining-enabled": "false"}},
			},
		},
		"tags": {func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
			return lbu.Tags["team"] + " " + lbu.Tags["tier"]
		}, []step{
			{want: "web front", keys: keys{"additional-resource-tags": "team=web,tier=front"}},
			{want: "platform back", keys: keys{"additional-resource-tags": "tier=back"}},
			{want: "platform "},
		}},
		"role": {func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
			var homes []string
			for id, group := range s.Cloud.Snapshot().Groups {
				if slices.ContainsFunc(
					group.Inbound,
					func(rule simulator.Rule) bool { return rule.GroupID == lbu.GroupIDs[0] },
				) {
					homes = append(homes, id)
				}
			}
			return strings.Join(homes, " ")
		}, []step{
			{want: s.Cluster.Groups.Node, keys: keys{"target-role": "controlplane"}},
			{want: s.Cluster.Groups.Worker, keys: keys{"target-role": "worker"}},
			{want: s.Cluster.Groups.Node, keys: keys{"target-role": "controlplane"}},
			{want: s.Cluster.Groups.Worker},
		}},
		// The test bed's DNS names are addresses, which the status shows in either field.
		"status": {func(service *corev1.Service, lbu simulator.LoadBalancer) string {
			entry, mode := service.Status.LoadBalancer.Ingress[0], corev1.LoadBalancerIPMode("none")
			if entry.IPMode != nil {
				mode = *entry.IPMode
			}
			return fmt.Sprintf(
				"hostname %t, ip %t, %s",
				entry.Hostname == lbu.DNSName,
				entry.IP == lbu.PublicIP.String(),
				mode,
			)
		}, []step{
			{want: "hostname false, ip true, VIP", keys: keys{"ingress-address": "ip", "ingress-ipmode": "VIP"}},
			{want: "hostname true, ip true, Proxy", keys: keys{"ingress-address": "both", "ingress-ipmode": "proxy"}},
			{want: "hostname true, ip true, VIP", keys: keys{"ingress-address": "both", "ingress-ipmode": "VIP"}},
			{want: "hostname false, ip true, Proxy", keys: keys{"ingress-address": "ip"}},
			{want: "hostname true, ip false, none"},
		}},
		"paused": {func(service *corev1.Service, lbu simulator.LoadBalancer) string {
			return fmt.Sprint(len(lbu.Backends), " ", syncReason(service))
		}, []step{
			{want: "1 InSync", keys: keys{"paused": "true"}},
			{want: "0 RepairHeld", keys: keys{"paused": "true"}, edit: func(service *corev1.Service) {
				s.awaitSweeps(2) // Until a read has shown the link, its loss passes for lag.
				s.Cloud.EditLoadBalancer(
					s.awaitLBU(service.Name).Name,
					func(lbu *simulator.LoadBalancer) { lbu.Backends = nil },
				)
			}},
			{want: "1 InSync"},
		}},
		"no-effect": {
			func(service *corev1.Service, _ simulator.LoadBalancer) string {
				warnings, err := s.Events(s.ctx, service.Name, "SettingIgnored")
				s.must(err)
				return fmt.Sprint(syncReason(service), " ", warnings)
			},
			[]step{
				{
					keys: keys{
						"aws-load-balancer-ssl-negotiation-policy":            "strict",
						"aws-load-balancer-cross-zone-load-balancing-enabled": "true",
					},
					want: `InSync [annotation aws-load-balancer-ssl-negotiation-policy: "strict" has no effect, remove it]`,
				},
			},
		},
	})
}

func syncReason(service *corev1.Service) string {
	if condition := meta.FindStatusCondition(service.Status.Conditions, "LoadBalancerInSync"); condition != nil {
		return condition.Reason
	}
	return ""
}

func TestAnnotationsPlaceAndAddressTheLBUsWhenSetChangedAndRemoved(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{Subregions: 3}})
	worker := s.joinWorkers(1)[0]
	labels := map[netip.Addr]string{}
	allocate := func(label string, tags simulator.Tags) simulator.PublicIP {
		ip := s.Cloud.AddPublicIP(tags)
		labels[ip.Address] = label
		return ip
	}
	a, b, c, d := allocate("a", nil), allocate("b", nil), allocate("c", nil), allocate("d", nil)
	allocate("front", simulator.Tags{"OscK8sIPPool": "front"})
	allocate("back", simulator.Tags{"OscK8sIPPool": "back"})
	s.start(testbed.Command{})

	// each describes every LBU in the status, once a request through it has been answered.
	each := func(describe func(*corev1.Service, simulator.LoadBalancer) string) func(*corev1.Service, simulator.LoadBalancer) string {
		return func(service *corev1.Service, _ simulator.LoadBalancer) string {
			var words []string
			for _, entry := range service.Status.LoadBalancer.Ingress {
				lbu, _ := s.Cloud.LoadBalancerAt(entry.Hostname + entry.IP)
				request := testbed.Request{Host: entry.Hostname + entry.IP, Port: 80}
				if lbu.Internal {
					request.From = worker.VM.IP()
				}
				if _, err := s.Fetch(s.ctx, request); err != nil {
					return err.Error()
				}
				words = append(words, describe(service, lbu))
			}
			return strings.Join(append(words, syncReason(service)), " ")
		}
	}
	name := each(func(_ *corev1.Service, lbu simulator.LoadBalancer) string { return lbu.Name })
	subnet := each(func(_ *corev1.Service, lbu simulator.LoadBalancer) string { return lbu.SubnetID })
	zone := each(func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
		return strings.TrimPrefix(s.Cloud.Snapshot().Subnets[lbu.SubnetID].Subregion, s.Cloud.Region())
	})
	address := each(func(_ *corev1.Service, lbu simulator.LoadBalancer) string {
		if label, ok := labels[lbu.PublicIP]; ok {
			return label
		}
		return map[bool]string{true: "private", false: "Outscale's"}[lbu.Internal]
	})
	field := func(ip string) func(*corev1.Service) {
		return func(service *corev1.Service) { service.Spec.LoadBalancerIP = ip }
	}
	inB := s.Cluster.Zones[1].Public.ID
	inC := s.Cluster.Zones[2].Public.ID
	const retireAfter = "retire-after-seconds"

	s.tell(map[string]story{
		"name": {name, []step{
			{keys: keys{"name": "shop"}, want: "shop InSync"},
			{keys: keys{"name": "store"}, want: "shop EditNotApplied"},
			{keys: keys{"name": "shop"}, want: "shop InSync"},
			{want: "shop EditNotApplied"},
		}},
		"name-length": {name, []step{
			{keys: keys{"name": "mail-front", "name-length": "5"}, want: "mail InSync"},
			{keys: keys{"name": "mail-front", "name-length": "7"}, want: "mail EditNotApplied"},
			{keys: keys{"name": "mail-front", "name-length": "4"}, want: "mail InSync"},
			{keys: keys{"name": "mail-front"}, want: "mail EditNotApplied"},
		}},
		"internal": {address, []step{
			{keys: keys{"aws-load-balancer-internal": "0.0.0.0/0"}, want: "private InSync"},
			{keys: keys{"internal": "false"}, want: "Outscale's RetiringLoadBalancer"},
			{keys: keys{"internal": "yes", "ingress-address": "ip", retireAfter: "0"}, want: "private InSync"},
			{want: "private EditNotApplied"},
		}},
		"subnet": {subnet, []step{
			{keys: keys{"subnet-id": inB, "subregions": "eu-west-2c"}, want: inB + " InSync"},
			{keys: keys{"subnet-id": inC, retireAfter: "0"}, want: inC + " InSync"},
			{want: inC + " InSync"},
		}},
		"instances": {zone, []step{
			{keys: keys{"instances": "2", "subregions": "eu-west-2c,eu-west-2b"}, want: "c b InSync"},
			{keys: keys{"instances": "3", "subregions": "eu-west-2c,eu-west-2b,eu-west-2a"}, want: "c b a InSync"},
			{keys: keys{"instances": "2", retireAfter: "0"}, want: "c b InSync"},
			{want: "c RetiringLoadBalancer"},
		}},
		"ip": {address, []step{
			{keys: keys{"ip-id": a.ID}, want: "a InSync"},
			{keys: keys{"ip-id": b.Address.String()}, want: "b InSync"},
			{keys: keys{"ip-id": b.ID + "," + strings.TrimPrefix(a.ID, "e"), "instances": "2"}, want: "b a InSync"},
			{want: "Outscale's RetiringLoadBalancer"},
		}},
		"pool": {address, []step{
			{keys: keys{"ip-pool": "front"}, want: "front InSync"},
			{keys: keys{"ip-pool": "back"}, want: "back InSync"},
			{want: "Outscale's InSync"},
		}},
		"field": {address, []step{
			{keys: keys{"ingress-address": "ip"}, edit: field(c.Address.String()), want: "c InSync"},
			{keys: keys{"ingress-address": "ip"}, edit: field(d.Address.String()), want: "d InSync"},
			{keys: keys{"ingress-address": "ip"}, edit: field(""), want: "Outscale's InSync"},
		}},
	})
}
