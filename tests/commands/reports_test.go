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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/internal/cli/preview"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var http = []int32{80}

func TestStatusListsEachKindOfLoadBalancerAndTheQuotas(t *testing.T) {
	run(t, simulator.Quotas{LoadBalancers: 20}, func(w *world) {
		w.create("shop/web", []int32{80, 443}, "name=web")
		w.create("shop/paused", http, "name=paused", "paused=true", "internal=true")
		w.create("shop/typo", http, "internal=maybe")
		w.delete(w.create("shop/kept", http, "name=kept", "deletion-policy=retain"))
		w.orphan(w.create("shop/lost", http, "name=lost"))
		w.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Backends[0].Stuck = true })

		table := w.table()
		for _, row := range []string{
			fmt.Sprintf("shop/web InSync - web %s 80,443 1/2 up", w.lbu("web").Address()),
			fmt.Sprintf("shop/paused Paused - paused %s (internal) 80 2/2 up", w.lbu("paused").Address()),
			"shop/typo Pending - - - - -", `problem: shop/typo: annotation osc-load-balancer-internal: "maybe"`,
			"(shop/kept) Retained - kept " + w.lbu("kept").Address().String(),
			"(shop/lost) Orphan - lost", "LBUs per region (lb_limit) 4 20",
		} {
			assert.Contains(w, table, row)
		}
		w.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Unlink(w.workers[0].ID) })
		assert.Contains(w, w.table(), "shop/web OutOfSync")

		w.cloudOnly = true
		assert.Contains(w, w.table(), "shop/web Unknown - web")
		assert.Empty(w, w.status().Orphans)
	})
}

func TestARetainedLBUIsNeverCalledAnOrphanOrBroken(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.delete(w.create("shop/kept", http, "name=kept", "deletion-policy=retain"))
		for _, w.cloudOnly = range []bool{false, true} {
			require.Equal(w, doctor.Healthy, w.doctor().Verdict, w.doctor())
			for _, text := range []string{w.doctor().String(), w.plan().String()} {
				assert.Contains(w, text, "LBU kept is retained for Service shop/kept")
				assert.NotContains(w, text, "outlived")
			}
			assert.Len(w, w.status().Retained, 1)
			assert.Empty(w, w.status().Services)
		}
	})
}

func TestEachMemberOfASharedLBUShowsOnlyItsOwnPorts(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.create("shop/web", http, "share=edge")
		mail := w.create("post/mail", []int32{25}, "share=edge")
		w.Kill()
		lbu := w.status().Services[0].LBUs[0]
		assert.Contains(w, w.table(), fmt.Sprintf("post/mail InSync edge %s %s 25 2/2 up", lbu.Name, lbu.IP))
		assert.Contains(w, w.table(), fmt.Sprintf("shop/web InSync edge %s %s 80 2/2 up", lbu.Name, lbu.IP))

		w.Cloud.EditGroup(w.lbu(string(lbu.Name)).GroupIDs[0], func(g *simulator.Group) {
			g.Inbound = lists.Select(g.Inbound, func(r simulator.Rule) bool { return r.From != 80 })
		})
		require.Equal(w, doctor.Broken, w.doctor("shop/web").Verdict)
		for _, annotation := range []string{"share=edge", "backend-protocol=smoke"} {
			w.edit(mail, func(s *v1.Service) { annotate(s, annotation) })
			report := w.doctor("post/mail")
			require.Equal(w, doctor.Healthy, report.Verdict, report)
			assert.Equal(w, []outscale.Port{25}, report.Subjects[0].Findings[0].Ports)
			assert.Contains(w, report.String(), "Service post/mail, on the LBU that is shared as edge")
		}

		w.cloudOnly = true
		assert.Contains(w, w.table(), fmt.Sprintf("- Unknown edge %s %s 25,80 2/2 up", lbu.Name, lbu.IP))
		assert.Contains(w, w.doctor().String(), "Services that share edge")
	})
}

func TestDoctorWalksOnlyWhatItIsAskedAbout(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.create("shop/web", http)
		w.create("shop/cart", http)
		w.create("shopping/web", http, "name=broken")
		w.Kill()
		w.Cloud.EditLoadBalancer("broken", func(lb *simulator.LoadBalancer) { lb.Listeners = nil })
		for _, w.cloudOnly = range []bool{false, true} {
			assert.Equal(w, doctor.Broken, w.doctor("shopping/web").Verdict)
			report, err := w.tryDoctor(target.Selection{Namespace: "shop"})
			require.NoError(w, err)
			assert.Equal(w, doctor.Healthy, report.Verdict)
			assert.Len(w, report.Subjects, 2)
			_, err = w.tryDoctor(target.Selection{Names: []string{"shop/web", "shop/wbe"}})
			require.ErrorContains(w, err, "by the name shop/wbe")
			_, err = w.tryDoctor(target.Selection{Namespace: "shpo"})
			require.ErrorContains(w, err, "in namespace shpo")
		}
	})
}

func TestDoctorsFixIsWhatStopsTheController(t *testing.T) {
	t.Run("a pause", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(w *world) {
			w.create("shop/web", http, "name=web", "paused=true")
			w.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Listeners = nil })
			w.settle()
			assert.Contains(w, w.fix("shop/web"), "remove the annotation osc-load-balancer-paused")
		})
	})
	t.Run("a quota", func(t *testing.T) {
		run(t, simulator.Quotas{LoadBalancers: 1}, func(w *world) {
			w.create("shop/web", http)
			w.create("shop/late", http)
			assert.Contains(w, w.fix("shop/late"), "the quota of LBUs per region (lb_limit) is full at 1")
			for _, warnings := range [][]string{w.doctor().Warnings, w.plan().Warnings, w.status().Warnings} {
				assert.Contains(w, strings.Join(warnings, "\n"), "lb_limit")
			}
			w.deny("ReadQuotas")
			assert.Contains(w, w.fix("shop/late"), "quota", "the Service's condition still tells")
		})
	})
	t.Run("an invalid value", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(w *world) {
			w.create("shop/web", http, "internal=maybe")
			assert.Contains(w, w.fix("shop/web"), `"maybe" is not a boolean`)
			assert.Equal(w, 1, strings.Count(w.doctor().String(), "maybe"))
		})
	})
	t.Run("a dead first port", func(t *testing.T) {
		run(t, simulator.Quotas{}, func(w *world) {
			first := int(w.create("shop/web", []int32{8080, 443}).Spec.Ports[0].NodePort)
			w.Cloud.SetAnswer(w.workers[0].ID, first, simulator.Silent)
			assert.NotContains(w, w.fix("shop/web"), "kube-proxy", "one node alone is down")
			w.Cloud.SetAnswer(w.workers[1].ID, first, simulator.Silent)
			assert.Regexp(w, `tests the pods behind port 8080.*healthcheck-port: "10256".*healthcheck-path: /healthz.*another port's name`, w.fix("shop/web"))
		})
	})
}

func TestDoctorSaysWhyANodeGetsNoTraffic(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.Register("stray", "")
		assert.Regexp(w, `warning: .*stray.*provider-id`, w.doctor().String())
	})
}

func TestAFailedOptionalReadCostsOnlyItsOwnAnswer(t *testing.T) {
	for _, action := range []string{
		"ReadVmsHealth", "ReadQuotas", "ReadNatServices", "ReadInternetServices", "ReadRouteTables", "ReadPublicIps",
		"DescribeLoadBalancers", "DescribeLoadBalancerAttributes",
	} {
		t.Run(action, func(t *testing.T) {
			run(t, simulator.Quotas{}, func(w *world) {
				for _, name := range []string{"web", "cart", "search"} {
					w.create("shop/"+name, http, "name="+name)
				}
				w.Kill()
				w.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Unlink(w.workers[0].ID) })
				w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
				start := time.Now()
				assert.Contains(w, w.doctor().String(), "BROKEN  backend link web")
				assert.Less(w, time.Since(start), 2*time.Minute)
				assert.Contains(w, w.plan().String(), "link "+w.workers[0].ID)
				assert.Contains(w, w.table(), "shop/web OutOfSync")
			})
		})
	}
}

func TestAServiceThatCannotBePlannedSaysWhyAndIsStillWalked(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.create("shop/web", http, "name=web")
		w.Kill()
		w.Cloud.EditLoadBalancer("web", func(lb *simulator.LoadBalancer) { lb.Unlink(w.workers[0].ID) })
		w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadSubnets"})
		assert.Contains(w, w.plan().String(), "problem: cannot plan for the Service: ReadSubnets")
		assert.Contains(w, w.doctor().String(), "BROKEN  backend link web")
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

	run(t, simulator.Quotas{LoadBalancers: 20}, func(w *world) {
		w.create("shop/web", http)
		w.Kill()
		table, planned, report := w.table(), w.plan(), w.doctor()
		w.Cloud.AllowOnly(lists.Map(allowed, outscale.Action.Name)...)
		assert.Equal(w, table, w.table())
		assert.Equal(w, planned, w.plan())
		report.Notes = append(report.Notes, "these credentials are read-only, so they say nothing of the controller's EIM policy")
		assert.Equal(w, report, w.doctor())
	})
}

func TestDoctorNamesOptionalActionsAsOptional(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.deny("CreateTags", "CreateServerCertificate")
		text := w.doctor().String()
		assert.Contains(w, text, "warning: these credentials lack the EIM actions api:CreateTags;")
		assert.Contains(w, text, "note: these credentials lack the optional EIM actions api:CreateServerCertificate,")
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
	run(t, simulator.Quotas{}, func(w *world) {
		w.deny("CreateTags")
		inv := w.Inventory()
		inv.Client = outscale.NewClient(outscale.Config{
			Region: w.Cloud.Region(), APIEndpoint: w.Cloud.Endpoints().API, LBUEndpoint: w.Cloud.Endpoints().LBU,
			Limits: outscale.DefaultLimits, Transport: strictAPI{w.Cloud.Transport(), "CreateLoadBalancer"},
			Credentials: func() outscale.Credentials { return outscale.Credentials(w.Cloud.Credentials()) },
		})
		report, err := doctor.Examine(w.Life, inv, w.doctorRequest(target.Selection{}))
		require.NoError(w, err)
		assert.Contains(w, report.String(), "do not show whether these credentials have the EIM actions api:CreateLoadBalancer\n")
		assert.Contains(w, report.String(), "lack the EIM actions api:CreateTags;")
	})
}

func TestControlCharactersFromAnnotationsAndTagsStayText(t *testing.T) {
	const unruly = "x\x1b[2J\nforged\u009b"
	run(t, simulator.Quotas{}, func(w *world) {
		web := w.create("shop/web", http, "name=web")
		w.orphan(w.create("shop/lost", http, "name=lost"))
		w.edit(web, func(s *v1.Service) { annotate(s, "additional-resource-tags=team="+unruly, "internal="+unruly) })
		w.Cloud.EditLoadBalancer("lost", func(lb *simulator.LoadBalancer) { lb.Tags["OscK8sService"] = unruly })
		listed, err := w.cleaner().List(w.Life)
		require.NoError(w, err)
		for _, text := range []string{w.plan().String(), w.doctor().String(), w.status().String(), listed.String()} {
			assert.Contains(w, text, `x\x1b[2J\nforged\u009b`)
			assert.NotRegexp(w, "\x1b|\nforged|\u009b", text)
		}
	})
}

func TestAManifestIsPlannedAgainstTheServicesThatExist(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.create("shop/web", http, "share=edge")
		found, errs := manifests.Options{Paths: []string{"-"}}.Read(strings.NewReader(`{"kind": "Service",
			"metadata": {"name": "rival", "annotations": {"` + annotationPrefix + `share": "edge"}},
			"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}`))
		require.Empty(w, errs)
		report, err := preview.Make(w.Life, w.Inventory(), preview.Request{Cluster: w.kube(), OnlyManifests: true, Manifests: found})
		require.NoError(w, err)
		assert.Regexp(w, `^shared LBU edge: no change\nService default/rival: see shared LBU edge\n  problem: .*shop/web`, report.String())

		found[0].Spec.Ports[0].Port = 443
		report, err = preview.Make(w.Life, w.Inventory(), preview.Request{Cluster: w.kube(), OnlyManifests: true, Manifests: found})
		require.NoError(w, err)
		assert.Contains(w, report.String(), "TCP 443")
		assert.NotContains(w, report.String(), "shop/web")
	})
}

func TestAManifestOfAnotherTypeIsPlannedAsTheEndOfItsLBU(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.create("shop/web", http, "name=web")
		w.create("shop/cart", http, "name=cart")
		found, errs := manifests.Options{Paths: []string{"-"}, Namespace: "shop", AllTypes: true}.Read(strings.NewReader(`
			{"kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
			{"kind": "Service", "metadata": {"name": "db"}, "spec": {"ports": [{"port": 5432}]}}`))
		require.Empty(w, errs)
		report, err := preview.Make(w.Life, w.Inventory(), preview.Request{Cluster: w.kube(), OnlyManifests: true, Manifests: found})
		require.NoError(w, err)
		assert.Regexp(w, `^Service shop/web:\n.*delete LBU web`, report.String())
		assert.NotRegexp(w, "cart|shop/db", report.String())
		assert.Empty(w, report.Notes)
	})
}

func TestACanarysServicesAreNeverLeftOutInSilence(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		for _, class := range []string{"canary", "metallb"} {
			w.Kube.CreateService(&v1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: class, UID: w.Kube.NewUID()},
				Spec: v1.ServiceSpec{
					Type: v1.ServiceTypeLoadBalancer, LoadBalancerClass: &class, Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80}},
				},
			})
		}
		w.settle()
		for _, text := range []string{w.plan().String(), w.doctor().String(), w.table()} {
			assert.Contains(w, text, "warning: the Services of class canary are left out; pass --load-balancer-class=canary")
			assert.NotRegexp(w, "metallb|outlived|Orphan", text)
		}
		_, err := w.tryDoctor(target.Selection{Names: []string{"shop/canary"}})
		require.ErrorContains(w, err, "--load-balancer-class=canary")
		listed, err := w.cleaner().List(w.Life)
		require.NoError(w, err)
		assert.Empty(w, listed.Remaining)

		w.options.Class = "canary"
		assert.Contains(w, w.table(), "shop/canary InSync")
		assert.Empty(w, w.status().Warnings)
	})
}

func TestPlanShowsAnUploadButNeverItsKey(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.Kill()
		crt, key := testcerts.New(testcerts.Options{PKCS1: true})
		_, err := w.Client().CoreV1().Secrets("shop").Create(w.Life, &v1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "web-tls"}, Type: v1.SecretTypeTLS,
			Data: map[string][]byte{v1.TLSCertKey: crt, v1.TLSPrivateKeyKey: key},
		}, metav1.CreateOptions{})
		require.NoError(w, err)
		w.create("shop/web", []int32{443}, "ssl-secret=web-tls")
		w.options.SecretNamespaces = []string{"shop"}
		for _, report := range []fmt.Stringer{w.plan(), w.doctor()} {
			data, err := json.Marshal(report)
			require.NoError(w, err)
			assert.Contains(w, string(data), "upload")
			for _, line := range strings.Split(strings.TrimSpace(string(key)), "\n")[:5] {
				assert.NotContains(w, report.String()+string(data), line)
			}
		}
		w.deny("ReadServerCertificates")
		assert.Regexp(w, "problem: .*ReadServerCertificates", w.plan().String())
	})
}
