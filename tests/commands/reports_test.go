package commands

import (
	"encoding/json"
	"fmt"
	nethttp "net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli"
	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var http = []int32{80}

func TestStatusListsEachKindOfLoadBalancerAndTheQuotas(t *testing.T) {
	run(t, simulator.Quotas{LoadBalancers: 20}, func(c *runningCluster) {
		c.create("shop/web", []int32{80, 443}, "name=web")
		c.create("shop/paused", http, "name=paused", "paused=true", "internal=true")
		c.create("shop/typo", http, "internal=maybe")
		c.delete(c.create("shop/kept", http, "name=kept", "deletion-policy=retain"))
		c.orphan(c.create("shop/lost", http, "name=lost"))
		c.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Backends[0].Stuck = true })

		table := c.table()
		for _, row := range []string{
			fmt.Sprintf("shop/web InSync - web %s 80,443 1/2 up", c.lbu("web").Address()),
			fmt.Sprintf("shop/paused Paused - paused %s (internal) 80 2/2 up", c.lbu("paused").Address()),
			"shop/typo Pending - - - - -", `problem: shop/typo: annotation osc-load-balancer-internal: "maybe"`,
			"(shop/kept) Retained - kept " + c.lbu("kept").Address().String(),
			"(shop/lost) Orphan - lost", "LBUs per region (lb_limit) 4 20",
		} {
			assert.Contains(c, table, row)
		}
		c.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Unlink(c.workers[0].ID) })
		assert.Contains(c, c.table(), "shop/web OutOfSync")

		c.cloudOnly = true
		assert.Contains(c, c.table(), "shop/web Unknown - web")
		assert.Empty(c, c.status().Orphans)
	})
}

func TestARetainedLBUIsNeverCalledAnOrphanOrBroken(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.delete(c.create("shop/kept", http, "name=kept", "deletion-policy=retain"))
		for _, c.cloudOnly = range []bool{false, true} {
			require.Equal(c, doctor.Healthy, c.doctor().Verdict, c.doctor())
			for _, text := range []string{c.doctor().String(), c.plan().String()} {
				assert.Contains(c, text, "LBU kept is retained for Service shop/kept")
				assert.NotContains(c, text, "outlived")
			}
			assert.Len(c, c.status().Retained, 1)
			assert.Empty(c, c.status().Services)
		}
	})
}

func TestEachMemberOfASharedLBUShowsOnlyItsOwnPorts(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.create("shop/web", http, "share=edge", "share-namespaces=post")
		mail := c.create("post/mail", []int32{25}, "share=edge")
		c.Kill()
		lbu := c.status().Services[0].LBUs[0]
		assert.Contains(c, c.table(), fmt.Sprintf("post/mail InSync edge %s %s 25 2/2 up", lbu.Name, lbu.IP))
		assert.Contains(c, c.table(), fmt.Sprintf("shop/web InSync edge %s %s 80 2/2 up", lbu.Name, lbu.IP))

		c.Cloud.EditGroup(c.lbu(string(lbu.Name)).GroupIDs[0], func(g *simulator.Group) {
			g.Inbound = lists.Select(g.Inbound, func(r simulator.Rule) bool { return r.From != 80 })
		})
		require.Equal(c, doctor.Broken, c.doctor("shop/web").Verdict)
		for _, annotation := range []string{"share=edge", "backend-protocol=smoke"} {
			c.edit(mail, func(s *v1.Service) { annotate(s, annotation) })
			report := c.doctor("post/mail")
			require.Equal(c, doctor.Healthy, report.Verdict, report)
			assert.Equal(c, []outscale.Port{25}, report.Subjects[0].Findings[0].Ports)
			assert.Contains(c, report.String(), "Service post/mail, on the LBU that is shared as edge")
		}

		c.cloudOnly = true
		assert.Contains(c, c.table(), fmt.Sprintf("- Unknown edge %s %s 25,80 2/2 up", lbu.Name, lbu.IP))
		assert.Contains(c, c.doctor().String(), "Services that share edge")
	})
}

func TestDoctorWalksOnlyWhatItIsAskedAbout(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.create("shop/web", http)
		c.create("shop/cart", http)
		c.create("shopping/web", http, "name=broken")
		c.Kill()
		c.Cloud.EditLoadBalancer("broken", func(lb *simulator.LoadBalancer) { lb.Listeners = nil })
		for _, c.cloudOnly = range []bool{false, true} {
			assert.Equal(c, doctor.Broken, c.doctor("shopping/web").Verdict)
			report, err := c.tryDoctor(target.Selection{Namespace: "shop"})
			require.NoError(c, err)
			assert.Equal(c, doctor.Healthy, report.Verdict)
			assert.Len(c, report.Subjects, 2)
			_, err = c.tryDoctor(target.Selection{Names: []string{"shop/web", "shop/wbe"}})
			require.ErrorContains(c, err, "by the name shop/wbe")
			_, err = c.tryDoctor(target.Selection{Namespace: "shpo"})
			require.ErrorContains(c, err, "in namespace shpo")
		}
	})
}

func TestASharedLBUIsPausedOnlyIfEveryServiceOnItIs(t *testing.T) {
	for otherIsPaused, want := range map[string]string{"true": "Paused", "false": "OutOfSync"} {
		t.Run(want, func(t *testing.T) {
			run(t, simulator.Quotas{}, func(c *runningCluster) {
				c.create("shop/web", http, "share=edge", "paused=true")
				c.create("shop/mail", []int32{25}, "share=edge", "paused="+otherIsPaused)
				shared := string(c.status().Services[0].LBUs[0].Name)
				c.Kill()
				c.Cloud.EditLoadBalancer(shared, func(lb *simulator.LoadBalancer) { lb.Unlink(c.workers[0].ID) })

				assert.Contains(c, c.table(), "shop/web "+want)
				assert.Contains(c, c.table(), "shop/mail "+want)
			})
		})
	}
}

func TestDoctorsFixIsWhatStopsTheController(t *testing.T) {
	t.Run("a pause", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(c *runningCluster) {
			c.create("shop/web", http, "name=web", "paused=true")
			c.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Listeners = nil })
			c.settle()
			assert.Contains(c, c.fix("shop/web"), "remove the annotation osc-load-balancer-paused")
		})
	})
	t.Run("a quota", func(t *testing.T) {
		run(t, simulator.Quotas{LoadBalancers: 1}, func(c *runningCluster) {
			c.create("shop/web", http)
			c.create("shop/late", http)
			assert.Contains(c, c.fix("shop/late"), "the quota of LBUs per region (lb_limit) is full at 1")
			for _, warnings := range [][]string{c.doctor().Warnings, c.plan().Warnings, c.status().Warnings} {
				assert.Contains(c, strings.Join(warnings, "\n"), "lb_limit")
			}
			c.deny("ReadQuotas")
			assert.Contains(c, c.fix("shop/late"), "quota", "the Service's condition still tells")
		})
	})
	t.Run("an invalid value", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(c *runningCluster) {
			c.create("shop/web", http, "internal=maybe")
			assert.Contains(c, c.fix("shop/web"), `"maybe" is not a boolean`)
			assert.Equal(c, 1, strings.Count(c.doctor().String(), "maybe"))
		})
	})
	t.Run("no pod behind a check of kube-proxy", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(c *runningCluster) {
			c.create("shop/web", http, "healthcheck-port=10256", "healthcheck-path=/healthz")
			slice := &discovery.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
				Name:   "web",
				Labels: map[string]string{discovery.LabelServiceName: "web"},
			}}
			_, err := c.Client().DiscoveryV1().EndpointSlices("shop").Create(c.Life, slice, metav1.CreateOptions{})
			require.NoError(c, err)
			assert.Equal(c, "check its pods and its selector", c.fix("shop/web"))
		})
	})
	t.Run("a dead first port", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(c *runningCluster) {
			first := int(c.create("shop/web", []int32{8080, 443}).Spec.Ports[0].NodePort)
			c.Cloud.SetAnswer(c.workers[0].ID, first, simulator.Silent)
			assert.NotContains(c, c.fix("shop/web"), "kube-proxy", "one node alone is down")
			c.Cloud.SetAnswer(c.workers[1].ID, first, simulator.Silent)
			assert.Regexp(
				c,
				`tests the pods behind port 8080.*healthcheck-port: "10256".*`+
					`healthcheck-path: /healthz.*another port's name`,
				c.fix("shop/web"),
			)
		})
	})
}

func TestDoctorSaysWhyANodeGetsNoTraffic(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.Register("stray", "")
		assert.Regexp(c, `warning: .*stray.*provider-id`, c.doctor().String())
	})
}

func TestAFailedOptionalReadCostsOnlyItsOwnAnswer(t *testing.T) {
	for _, action := range []string{
		"ReadVmsHealth", "ReadQuotas", "ReadNatServices", "ReadInternetServices", "ReadRouteTables", "ReadPublicIps",
		"DescribeLoadBalancers", "DescribeLoadBalancerAttributes",
	} {
		t.Run(action, func(t *testing.T) {
			run(t, simulator.Quotas{}, func(c *runningCluster) {
				for _, name := range []string{"web", "cart", "search"} {
					c.create("shop/"+name, http, "name="+name)
				}
				c.Kill()
				c.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Unlink(c.workers[0].ID) })
				c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
				start := time.Now()
				assert.Contains(c, c.doctor().String(), "BROKEN  backend link web")
				assert.Less(c, time.Since(start), 2*time.Minute)
				assert.Contains(c, c.plan().String(), "link "+c.workers[0].ID)
				assert.Contains(c, c.table(), "shop/web OutOfSync")
			})
		})
	}
}

func TestAServiceThatCannotBePlannedSaysWhyAndIsStillWalked(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.create("shop/web", http, "name=web")
		c.Kill()
		c.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Unlink(c.workers[0].ID) })
		c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadSubnets"})
		assert.Contains(c, c.plan().String(), "problem: cannot plan for the Service: ReadSubnets")
		assert.Contains(c, c.doctor().String(), "BROKEN  backend link web")
	})
}

func TestTheReadOnlyPolicyLetsEveryReportSeeEverything(t *testing.T) {
	data, err := os.ReadFile("../../deploy/eim/read-only.json")
	require.NoError(t, err)
	var policy struct {
		Statement [1]struct{ Action []outscale.Action }
	}
	require.NoError(t, json.Unmarshal(data, &policy))
	allowed := policy.Statement[0].Action
	require.ElementsMatch(t, lists.Select(outscale.Actions, outscale.Action.IsRead), allowed)

	run(t, simulator.Quotas{LoadBalancers: 20}, func(c *runningCluster) {
		c.create("shop/web", http)
		c.Kill()
		table, planned, report := c.table(), c.plan(), c.doctor()
		c.Cloud.AllowOnly(lists.Map(allowed, outscale.Action.Name)...)
		assert.Equal(c, table, c.table())
		assert.Equal(c, planned, c.plan())
		report.Notes = append(
			report.Notes,
			"these credentials are read-only, so they say nothing of the controller's EIM policy",
		)
		assert.Equal(c, report, c.doctor())
	})
}

func TestDoctorNamesOptionalActionsAsOptional(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.deny("CreateTags", "CreateServerCertificate")
		assert.NotContains(c, c.doctor().String(), "CreateServerCertificate", "no Secret may be read")

		c.options.SecretNamespaces = []string{"shop"}
		text := c.doctor().String()
		assert.Contains(c, text, "warning: these credentials lack the EIM actions api:CreateTags;")
		assert.Contains(c, text, "note: these credentials lack the optional EIM actions api:CreateServerCertificate,")
	})
}

// strictAPI rejects the parameters of one action, as a cloud might those of a dry run.
type strictAPI struct {
	nethttp.RoundTripper
	action string
}

func (s strictAPI) RoundTrip(req *nethttp.Request) (*nethttp.Response, error) {
	if path.Base(req.URL.Path) != s.action {
		return s.RoundTripper.RoundTrip(req)
	}
	reply := httptest.NewRecorder()
	nethttp.Error(reply, `{"Errors": [{"Code": "4047", "Type": "InvalidParameterValue"}]}`, nethttp.StatusBadRequest)
	return reply.Result(), nil
}

func TestAnInconclusiveDryRunHidesNoOtherAction(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.deny("CreateTags")
		inv := c.Inventory()
		inv.Client = outscale.NewClient(outscale.Config{
			Region: c.Cloud.Region(), APIEndpoint: c.Cloud.Endpoints().API, LBUEndpoint: c.Cloud.Endpoints().LBU,
			Limits: outscale.DefaultLimits, Transport: strictAPI{c.Cloud.Transport(), "CreateLoadBalancer"},
			Credentials: func() outscale.Credentials { return outscale.Credentials(c.Cloud.Credentials()) },
		})
		report, err := doctor.Examine(c.Life, inv, c.doctorRequest(target.Selection{}))
		require.NoError(c, err)
		assert.Contains(
			c,
			report.String(),
			"do not show whether these credentials have the EIM actions api:CreateLoadBalancer\n",
		)
		assert.Contains(c, report.String(), "lack the EIM actions api:CreateTags;")
	})
}

func TestControlCharactersFromAnnotationsAndTagsStayText(t *testing.T) {
	const unruly = "x\x1b[2J\nforged\u009b"
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		web := c.create("shop/web", http, "name=web")
		c.orphan(c.create("shop/lost", http, "name=lost"))
		c.edit(web, func(s *v1.Service) { annotate(s, "additional-resource-tags=team="+unruly, "internal="+unruly) })
		c.Cloud.EditLoadBalancer("lost", func(lb *simulator.LoadBalancer) { lb.Tags["OscK8sService"] = unruly })
		listed, err := c.cleaner().List(c.Life)
		require.NoError(c, err)
		for _, text := range []string{c.plan().String(), c.doctor().String(), c.status().String(), listed.String()} {
			assert.Contains(c, text, `x\x1b[2J\nforged\u009b`)
			assert.NotRegexp(c, "\x1b|\nforged|\u009b", text)
		}
	})
}

func TestAManifestIsPlannedAgainstTheServicesThatExist(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.create("shop/web", http, "share=edge", "share-namespaces=post")
		found, errs := manifests.Options{Paths: []string{"-"}}.Read(strings.NewReader(`{"kind": "Service",
			"metadata": {"namespace": "post", "name": "rival", "annotations": {"` + annotationPrefix + `share": "edge"}},
			"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}`))
		require.Empty(c, errs)
		report, err := cli.Plan(
			c.Life,
			c.Inventory(),
			cli.PlanRequest{Cluster: c.kube(), OnlyManifests: true, Manifests: found},
		)
		require.NoError(c, err)
		assert.Regexp(
			c,
			`^shared LBU edge: no change\nService post/rival: see shared LBU edge\n  problem: .*shop/web`,
			report.String(),
		)

		found[0].Spec.Ports[0].Port = 443
		report, err = cli.Plan(
			c.Life,
			c.Inventory(),
			cli.PlanRequest{Cluster: c.kube(), OnlyManifests: true, Manifests: found},
		)
		require.NoError(c, err)
		assert.Contains(c, report.String(), "TCP 443")
		assert.NotContains(c, report.String(), "shop/web")
	})
}

func TestAManifestOfAnotherTypeIsPlannedAsTheEndOfItsLBU(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.create("shop/web", http, "name=web")
		c.create("shop/cart", http, "name=cart")
		found, errs := manifests.Options{
			Paths:     []string{"-"},
			Namespace: "shop",
			AllTypes:  true,
		}.Read(
			strings.NewReader(`
			{"kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
			{"kind": "Service", "metadata": {"name": "db"}, "spec": {"ports": [{"port": 5432}]}}`),
		)
		require.Empty(c, errs)
		report, err := cli.Plan(
			c.Life,
			c.Inventory(),
			cli.PlanRequest{Cluster: c.kube(), OnlyManifests: true, Manifests: found},
		)
		require.NoError(c, err)
		assert.Regexp(c, `^Service shop/web:\n.*delete LBU web`, report.String())
		assert.NotRegexp(c, "cart|shop/db", report.String())
		assert.Empty(c, report.Notes)
	})
}

func TestACanarysServicesAreNeverLeftOutInSilence(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		for _, class := range []string{"canary", "metallb"} {
			c.Kube.CreateService(&v1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: class, UID: c.Kube.NewUID()},
				Spec: v1.ServiceSpec{
					Type:              v1.ServiceTypeLoadBalancer,
					LoadBalancerClass: &class,
					Ports:             []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80}},
				},
			})
		}
		c.settle()
		for _, text := range []string{c.plan().String(), c.doctor().String(), c.table()} {
			assert.Contains(
				c,
				text,
				"warning: the Services of class canary are left out; pass --load-balancer-class=canary",
			)
			assert.NotRegexp(c, "metallb|outlived|Orphan", text)
		}
		_, err := c.tryDoctor(target.Selection{Names: []string{"shop/canary"}})
		require.ErrorContains(c, err, "--load-balancer-class=canary")
		listed, err := c.cleaner().List(c.Life)
		require.NoError(c, err)
		assert.Empty(c, listed.Remaining)

		c.options.Class = "canary"
		assert.Contains(c, c.table(), "shop/canary InSync")
		assert.Empty(c, c.status().Warnings)
	})
}

func TestPlanShowsAnUploadButNeverItsKey(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.Kill()
		key := c.createTLSSecret("shop", "web-tls")
		c.create("shop/web", []int32{443}, "ssl-secret=web-tls")
		c.options.SecretNamespaces = []string{"shop"}
		for _, report := range []fmt.Stringer{c.plan(), c.doctor()} {
			data, err := json.Marshal(report)
			require.NoError(c, err)
			assert.Contains(c, string(data), "upload")
			for _, line := range strings.Split(strings.TrimSpace(string(key)), "\n")[:5] {
				assert.NotContains(c, report.String()+string(data), line)
			}
		}
		c.deny("ReadServerCertificates")
		assert.Regexp(c, "problem: .*ReadServerCertificates", c.plan().String())
	})
}
