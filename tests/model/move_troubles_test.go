package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// These stories are about moves that meet a fault, a typo or a second edit on their way.

// secondsDown lets time pass. It counts the seconds in which an address in the status does not serve port 80, or one
// of some other ports.
func (tc *testCluster) secondsDown(d time.Duration, numbers ...int) int {
	down := 0
	for end := time.Now().Add(d); time.Now().Before(end); tc.Pass(time.Second) {
		lbus, err := tc.lbus("web")
		isDown := err != nil
		for _, lbu := range lbus {
			for _, port := range append(numbers, 80) {
				isDown = isDown || !tc.serves(lbu.Name, port)
			}
		}
		if isDown {
			down++
		}
	}
	return down
}

// endsWell checks that the Service is never down, and ends in sync with a number of LBUs in the cloud.
func (tc *testCluster) endsWell(lbus int) {
	assert.Zero(tc.T, tc.secondsDown(3*retirement), "seconds down")
	assert.NoError(tc.T, tc.isInSync("web"))
	assert.Len(tc.T, tc.liveLBUs(), lbus)
}

func (tc *testCluster) publicSubnet(zone int) string { return tc.Cluster.Zones[zone].Public.ID }

func (tc *testCluster) awaitRetirement() {
	tc.Within(3*ample, func() error {
		if c := tc.condition("web", inSync); !strings.Contains(c.Message, "the old LBU") {
			return fmt.Errorf("%s", c.Message)
		}
		return nil
	})
	tc.Pass(10 * time.Second)
}

func (tc *testCluster) loseConditions() {
	tc.Kill()
	tc.edit("web", withoutConditions)
	tc.start()
}

// closedAtQuota returns a public LBU that has closed, because the quota has no room for its internal successor.
func (tc *testCluster) closedAtQuota() string {
	tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers = 1 })
	old, _ := tc.serveWeb()
	tc.edit("web", goesInternal)
	tc.Pass(retirement + period)
	require.False(tc.T, tc.serves(old, 80))
	return old
}

var outscaleV1 = outscaleccm.Deployment{Version: outscaleccm.V1}

// runMoves runs each story in a cluster of three subregions.
func runMoves(t *testing.T, readLag time.Duration, stories map[string]func(*testCluster)) {
	s := twoZones()
	s.cluster.Subregions = 3
	s.cloud.Timing.ReadLag = max(s.cloud.Timing.ReadLag, readLag)
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			run(t, s, func(tc *testCluster) {
				tc.Pass(readLag)
				story(tc)
			})
		})
	}
}

func TestAPublicLBUThatMustCloseStaysClosed(t *testing.T) {
	runMoves(t, 0, map[string]func(*testCluster){
		"the conditions are lost": func(tc *testCluster) {
			old := tc.closedAtQuota()
			tc.loseConditions()
			tc.Pass(period)
			assert.False(tc.T, tc.serves(old, 80))
		},
		"the time to retire is raised": func(tc *testCluster) {
			old := tc.closedAtQuota()
			tc.edit("web", annotated("retire-after-seconds", "3600"))
			tc.Pass(period)
			assert.False(tc.T, tc.serves(old, 80))
		},
		"the type gets a typo": func(tc *testCluster) {
			old := tc.closedAtQuota()
			tc.edit("web", annotated("internal", "ture"))
			tc.Pass(period)
			assert.False(tc.T, tc.serves(old, 80))
		},
		"the type gets a typo while it retires": func(tc *testCluster) {
			old, _ := tc.serveWeb()
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.edit("web", annotated("internal", "ture"))
			tc.Pass(3 * retirement)
			assert.False(tc.T, tc.serves(old, 80))
		},
		"the place gets a typo while it retires": func(tc *testCluster) {
			old, _ := tc.serveWeb()
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.edit("web", annotated("subregions", "nowhere!"))
			tc.Pass(2 * retirement)
			assert.False(tc.T, tc.serves(old, 80))
		},
		"it is inherited and untagged, and the conditions are lost": func(tc *testCluster) {
			tc.Cloud.AllowOnly(outscaleccm.V1Policy...)
			tc.create("web")
			old := tc.inherit("web", outscaleV1)
			tc.start()
			tc.awaitServing("web")
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.loseConditions()
			tc.Pass(3 * retirement)
			assert.False(tc.T, tc.serves(old.Name, 80))
		},
		"its members come to disagree": func(tc *testCluster) {
			old, _ := tc.serveWeb(shared)
			tc.create("mail", shared, ports(25))
			tc.Pass(3 * period)
			tc.edit("mail", goesInternal)
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.edit("mail", annotated("internal", "false"))
			tc.edit("web", annotated("idle-timeout", "77"))
			tc.Pass(3 * retirement)
			assert.False(tc.T, tc.serves(old, 80))
		},
		"one member removes the annotation": func(tc *testCluster) {
			old, _ := tc.serveWeb(shared)
			tc.create("mail", shared, ports(25))
			tc.Pass(3 * period)
			tc.edit("mail", goesInternal)
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.edit("mail", annotated("internal", ""))
			tc.Pass(3 * retirement)
			assert.NotContains(tc.T, tc.condition("web", inSync).Message, "stays internal")
			assert.False(tc.T, tc.serves(old, 80))
		},
		"its members differ in the time to retire": func(tc *testCluster) {
			old, _ := tc.serveWeb(shared)
			tc.create("mail", shared, ports(25))
			tc.Pass(3 * period)
			tc.edit("mail", goesInternal)
			tc.edit("web", goesInternal, annotated("retire-after-seconds", "600"))
			tc.Pass(3 * retirement)
			assert.False(tc.T, tc.serves(old, 80))
			assert.Len(tc.T, tc.placements("web"), 1)
		},
		"a takeover kept it as a second instance": func(tc *testCluster) {
			tc.create("web")
			first := tc.inherit("web", outscaleV1)
			second := outscaleccm.Plant(tc.Cloud, tc.Cluster, outscaleccm.Deployment{
				Version:  outscaleccm.V1,
				Service:  tc.service("web"),
				Backends: tc.nodes,
				Name:     "second",
				Group:    first.GroupIDs[0],
			})
			tc.edit("web", func(s *v1.Service) {
				s.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{
					{Hostname: first.DNSName},
					{Hostname: second.DNSName},
				}
			})
			tc.start()
			tc.Pass(2 * period)
			tc.edit("web", goesInternal)
			tc.Pass(3 * retirement)
			assert.False(tc.T, tc.serves(first.Name, 80) || tc.serves("second", 80))
		},
	})
}

func TestAnEditMovesOnlyWhatItAsksFor(t *testing.T) {
	runMoves(t, 0, map[string]func(*testCluster){
		"a kept public type outlasts a new subregion": func(tc *testCluster) {
			tc.create("web")
			tc.inherit("web", outscaleV1)
			tc.edit("web", goesInternal)
			tc.start()
			tc.awaitRefusal("web", "KeptAtTakeover", "still public")
			tc.edit("web", annotated("subregions", "eu-west-2b"))
			tc.Pass(2 * retirement)
			assert.False(tc.T, tc.lbu("web").Internal)
		},
		"a kept internal type outlasts a new subregion": func(tc *testCluster) {
			tc.start()
			tc.create("web", goesInternal)
			tc.Pass(3 * period)
			tc.asFormat2("web")
			tc.edit("web", annotated("internal", "false"))
			tc.start()
			tc.awaitRefusal("web", "KeptAtTakeover", "is internal")
			tc.edit("web", annotated("subregions", "eu-west-2b"))
			tc.Pass(2 * retirement)
			assert.True(tc.T, tc.lbu("web").Internal)
		},
		"a public LBU is not moved into a private subnet": func(tc *testCluster) {
			tc.serveWeb()
			tc.edit("web", annotated("subnet-id", tc.Cluster.Zones[1].Workers.ID))
			assert.Zero(tc.T, tc.secondsDown(2*retirement))
		},
		"a lost annotation does not bring a public LBU back": func(tc *testCluster) {
			tc.serveWeb(annotated("internal", "false"))
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.edit("web", annotated("internal", ""))
			tc.Pass(2 * retirement)
			assert.True(tc.T, tc.lbu("web").Internal)
		},
		"a lost subnet moves nothing": func(tc *testCluster) {
			old, _ := tc.serveWeb(annotated("subnet-id", tc.publicSubnet(0)), annotated("subregions", "eu-west-2b"))
			tc.edit("web", annotated("subnet-id", ""))
			tc.Pass(2 * retirement)
			assert.Equal(tc.T, []string{old}, tc.liveLBUs())
		},
		"a new public LBU waits until the old clients are withdrawn": func(tc *testCluster) {
			tc.start()
			tc.create("web", goesInternal)
			tc.Pass(3 * period)
			tc.deny("DeleteSecurityGroupRule")
			tc.edit("web", annotated("internal", "false"), from(tc.rangesOf(0, 0)...))
			tc.Pass(retirement)
			for _, name := range tc.liveLBUs() {
				assert.False(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(1), name, 80).OK(), name)
			}
		},
	})
}

func TestAMoveKeepsTheAddressesAndTheNamesThatWereChosen(t *testing.T) {
	runMoves(t, 0, map[string]func(*testCluster){
		"an inherited LBU with a name and an IP": func(tc *testCluster) {
			tc.Cloud.AllowOnly(outscaleccm.V1Policy...)
			empty := tc.footprint()
			tc.create("web", annotated("name", "shop"))
			tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop"})
			tc.start()
			tc.awaitServing("web")
			tc.edit("web", annotated("ip-id", tc.Cloud.AddPublicIP(nil).ID))
			tc.Pass(2 * period)
			tc.edit("web", tc.toSecondSubnet())
			tc.endsWell(1)
			tc.delete("web")
			tc.awaitGone("web")
			assert.Equal(tc.T, empty, tc.footprint())
		},
		"two IPs shift by one subnet": func(tc *testCluster) {
			a, b := tc.Cloud.AddPublicIP(nil), tc.Cloud.AddPublicIP(nil)
			tc.serveWeb(annotated("instances", "2"), annotated("ip-id", a.ID+","+b.ID),
				annotated("subnet-id", tc.publicSubnet(0)+","+tc.publicSubnet(1)))
			tc.edit("web", annotated("subnet-id", tc.publicSubnet(1)+","+tc.publicSubnet(2)))
			tc.endsWell(2)
		},
		"two names shift by one subnet": func(tc *testCluster) {
			tc.serveWeb(
				annotated("instances", "2"),
				annotated("name", "a,b"),
				annotated("subnet-id", tc.publicSubnet(0)+","+tc.publicSubnet(1)),
			)
			tc.edit("web", annotated("subnet-id", tc.publicSubnet(1)+","+tc.publicSubnet(2)))
			tc.endsWell(2)
		},
		"the cloud refuses the IP for the new LBU": func(tc *testCluster) {
			ip := tc.Cloud.AddPublicIP(nil)
			tc.serveWeb(annotated("ip-id", ip.ID), annotated("ingress-address", "ip"))
			tc.Cloud.SetHooks(simulator.Hooks{Before: func(c simulator.Call) error {
				if c.Action == "UpdateLoadBalancer" && strings.Contains(c.Body, ip.Address.String()) &&
					strings.Contains(c.Body, `-2"`) {
					return fmt.Errorf("refused")
				}
				return nil
			}})
			tc.edit("web", tc.toSecondSubnet())
			assert.Less(tc.T, tc.secondsDown(2*retirement), 60)
		},
		"an undo returns to a subregion that has no subnet": func(tc *testCluster) {
			old, _ := tc.serveWeb(annotated("subregions", "eu-west-2d"))
			tc.edit("web", annotated("subregions", "eu-west-2b"))
			tc.awaitRetirement()
			tc.edit("web", annotated("subregions", "eu-west-2d"))
			tc.endsWell(1)
			assert.Equal(tc.T, old, tc.lbu("web").Name)
		},
	})
}

func TestAMoveEndsWellUnderRetain(t *testing.T) {
	runMoves(t, 0, map[string]func(*testCluster){
		"the LBU is inherited and untagged": func(tc *testCluster) {
			tc.Cloud.AllowOnly(outscaleccm.V1Policy...)
			tc.create("web", retained)
			tc.inherit("web", outscaleV1)
			tc.start()
			tc.Pass(2 * period)
			tc.edit("web", goesInternal, ports(80, 81))
			tc.endsWell(2)
			assert.NotContains(tc.T, fmt.Sprint(tc.footprint()), "interim")
		},
		"an instance is removed and added again": func(tc *testCluster) {
			tc.serveWeb(retained, annotated("instances", "2"))
			tc.edit("web", annotated("instances", "1"))
			tc.Pass(2 * retirement)
			tc.edit("web", annotated("instances", "2"))
			tc.Pass(2 * retirement)
			assert.Len(tc.T, tc.placements("web"), 2)
		},
		"the new LBU is lost later": func(tc *testCluster) {
			tc.serveWeb(retained)
			tc.edit("web", goesInternal)
			tc.Pass(2 * retirement)
			tc.Cloud.DeleteLoadBalancer(tc.lbu("web").Name)
			tc.Pass(2 * retirement)
			assert.NoError(tc.T, tc.isInSync("web"))
		},
		"the Service is deleted midway, and returns": func(tc *testCluster) {
			tc.serveWeb(retained, annotated("name", "shop"))
			tc.edit("web", annotated("subregions", "eu-west-2b"))
			tc.awaitRetirement()
			current := tc.lbu("web").Name
			tc.delete("web")
			tc.awaitGone("web")
			tc.create("web", retained, annotated("name", "shop"), annotated("subregions", "eu-west-2b"))
			tc.Pass(retirement)
			assert.Equal(tc.T, current, tc.lbu("web").Name)
		},
	})
}

func TestAMoveEndsWellBesideOtherSettings(t *testing.T) {
	runMoves(t, 0, map[string]func(*testCluster){
		"the Secret is missing": func(tc *testCluster) {
			tc.options.SecretNamespaces = []string{"default"}
			tc.setSecret("tls", testcerts.Options{})
			tc.serveWeb(annotated("ssl-secret", "tls"), annotated("ssl-ports", "443"))
			tc.edit("web", annotated("ssl-secret", "gone"), tc.toSecondSubnet())
			assert.Zero(tc.T, tc.secondsDown(3*retirement, 443))
			assert.Len(tc.T, tc.liveLBUs(), 1)
		},
		"the Local policy": func(tc *testCluster) {
			tc.setEndpoints("web", tc.nodes...)
			tc.serveWeb(policy("Local"))
			tc.edit("web", tc.toSecondSubnet())
			tc.endsWell(1)
		},
		"members join and leave": func(tc *testCluster) {
			old, _ := tc.serveWeb(shared)
			tc.create("mail", shared, ports(25))
			tc.Pass(3 * period)
			tc.edit("mail", goesInternal)
			tc.edit("web", goesInternal)
			tc.Pass(5 * time.Second)
			tc.create("aaa", shared, ports(26), goesInternal)
			tc.create("pub", shared, ports(27))
			tc.delete("mail")
			tc.Pass(2 * period)
			assert.False(tc.T, tc.serves(old, 26) || tc.serves(old, 27))
			tc.endsWell(1)
			assert.NoError(tc.T, tc.isInSync("aaa"))
		},
		"a Service that waits for a public LBU inherits the key": func(tc *testCluster) {
			tc.serveWeb(shared)
			tc.edit("web", goesInternal)
			tc.awaitRetirement()
			tc.create("pub", shared, ports(27))
			tc.Pass(10 * time.Second)
			tc.delete("web")
			tc.Pass(3 * retirement)
			assert.NoError(tc.T, tc.isInSync("pub"))
			assert.Len(tc.T, tc.liveLBUs(), 1)
		},
		"the time to retire has a typo": func(tc *testCluster) {
			tc.serveWeb()
			tc.edit("web", goesInternal, annotated("retire-after-seconds", "1h"))
			assert.Zero(tc.T, tc.secondsDown(2*retirement))
		},
	})
}

func TestAMoveEndsWellWhetherOrNotReadsLag(t *testing.T) {
	stories := map[string]func(*testCluster){
		"a pinned IP": func(tc *testCluster) {
			ip := tc.Cloud.AddPublicIP(nil)
			tc.serveWeb(annotated("ip-id", ip.ID), annotated("ingress-address", "ip"))
			tc.edit("web", tc.toSecondSubnet())
			// The IP does not answer between the two calls that move it, and one sample can fall there.
			assert.LessOrEqual(tc.T, tc.secondsDown(3*retirement), 1)
			moves := slices.DeleteFunc(tc.Cloud.Calls().Of("UpdateLoadBalancer"), func(c simulator.Call) bool {
				return !strings.Contains(c.Body, "PublicIp")
			})
			assert.Less(tc.T, moves[len(moves)-1].Time.Sub(moves[len(moves)-2].Time), 250*time.Millisecond)
			assert.NoError(tc.T, tc.isInSync("web"))
			assert.Len(tc.T, tc.liveLBUs(), 1)
		},
		"a pinned IP, and an undo": func(tc *testCluster) {
			ip := tc.Cloud.AddPublicIP(nil)
			tc.serveWeb(
				annotated("ip-id", ip.ID),
				annotated("ingress-address", "ip"),
				annotated("subnet-id", tc.publicSubnet(0)),
			)
			tc.edit("web", tc.toSecondSubnet())
			tc.awaitRetirement()
			tc.edit("web", annotated("subnet-id", tc.publicSubnet(0)))
			tc.endsWell(1)
			assert.Equal(tc.T, ip.Address, tc.lbu("web").PublicIP)
		},
		"a crash while an IP of a pool is between two LBUs": func(tc *testCluster) {
			ip := tc.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "front"})
			old, _ := tc.serveWeb(annotated("ip-pool", "front"), annotated("ingress-address", "ip"))
			for range 5 {
				tc.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "front"})
			}
			tc.Cloud.SetHooks(simulator.Hooks{After: func(c simulator.Call) error {
				if c.Action == "UpdateLoadBalancer" && strings.Contains(c.Body, "PublicIp") &&
					strings.Contains(c.Body, old+`"`) {
					tc.Cut()
					return fmt.Errorf("killed")
				}
				return nil
			}})
			tc.edit("web", tc.toSecondSubnet())
			tc.Pass(4 * period)
			tc.Cloud.SetHooks(simulator.Hooks{})
			tc.start()
			assert.Less(tc.T, tc.secondsDown(3*retirement), 10)
			assert.Equal(tc.T, ip.Address, tc.lbu("web").PublicIP)
		},
		"a second edit while the new LBU starts": func(tc *testCluster) {
			tc.serveWeb()
			tc.edit("web", tc.toSecondSubnet())
			tc.Pass(5 * time.Second)
			tc.edit("web", annotated("subnet-id", tc.publicSubnet(2)))
			tc.endsWell(1)
		},
		"a second edit and an undo while the old LBU retires": func(tc *testCluster) {
			old, _ := tc.serveWeb(annotated("subnet-id", tc.publicSubnet(0)))
			tc.edit("web", tc.toSecondSubnet())
			tc.awaitRetirement()
			tc.edit("web", annotated("subnet-id", tc.publicSubnet(2)))
			assert.Zero(tc.T, tc.secondsDown(150*time.Second))
			tc.edit("web", annotated("subnet-id", tc.publicSubnet(0)))
			tc.endsWell(1)
			assert.Equal(tc.T, old, tc.lbu("web").Name)
		},
		"the conditions are lost after the creation": func(tc *testCluster) {
			tc.serveWeb()
			tc.edit("web", goesInternal, ports(80, 81))
			tc.Pass(3 * time.Second)
			tc.loseConditions()
			tc.endsWell(1)
			assert.NotContains(tc.T, fmt.Sprint(tc.footprint()), "interim")
		},
		"the internal LBU admits more clients": func(tc *testCluster) {
			tc.serveWeb(from(tc.rangesOf(0, 0)...))
			tc.edit("web", goesInternal, from())
			tc.endsWell(1)
			assert.NotContains(tc.T, fmt.Sprint(tc.footprint()), "interim")
			assert.Empty(tc.T, append(tc.warnings(), tc.events("web", "Repaired")...))
		},
		"a restart without the right to read health": func(tc *testCluster) {
			tc.deny("ReadVmsHealth")
			tc.serveWeb()
			tc.edit("web", tc.toSecondSubnet())
			tc.Pass(5 * time.Second)
			tc.start()
			tc.endsWell(1)
		},
		"the internal LBU admits more clients, and the old one is retained": func(tc *testCluster) {
			old, _ := tc.serveWeb(retained, from(tc.rangesOf(0, 0)...))
			tc.edit("web", goesInternal, from())
			tc.endsWell(2)
			assert.False(tc.T, tc.serves(old, 80))
			assert.NotContains(tc.T, fmt.Sprint(tc.footprint()), "interim")
		},
	}
	t.Run("no lag", func(t *testing.T) { runMoves(t, 0, stories) })
	t.Run("a minute", func(t *testing.T) { runMoves(t, time.Minute, stories) })
}
