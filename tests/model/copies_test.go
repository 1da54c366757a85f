package model

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cli"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// runWithCopy serves the Service web with a Secret, and stops the controller. The test gets the name of the copy.
func runWithCopy(t *testing.T, test func(tc *testCluster, name string)) {
	s := realistic(1)
	s.cloud.Behavior.PlainCertificatePaths = true
	s.cloud.Behavior.CertificateInUse = simulator.DeletionRefused
	run(t, s, func(tc *testCluster) {
		tc.options.SecretNamespaces = []string{"default"}
		tc.setSecret("tls", testcerts.Options{Name: "first.invalid"})
		tc.serveWeb(annotated("ssl-secret", "tls"))
		tc.Pass(4 * period)
		tc.Kill()
		require.Len(tc.T, tc.copyNames(), 1)
		test(tc, tc.copyNames()[0])
	})
}

func (tc *testCluster) copyNames() []string {
	return slices.Sorted(maps.Keys(tc.Cloud.Snapshot().Certificates))
}

// moveCopy gives a copy another path, also in the listeners that use it.
func (tc *testCluster) moveCopy(name, path string) {
	tc.Cloud.Edit(func(state *simulator.State) {
		uploaded := state.Certificates[name]
		former := uploaded.ORN()
		uploaded.Path = path
		for _, lbu := range state.LoadBalancers {
			for i, listener := range lbu.Listeners {
				if listener.CertificateID == former {
					lbu.Listeners[i].CertificateID = uploaded.ORN()
				}
			}
		}
	})
}

func format2Path(name string) string { return "/osc-ccm/" + strings.Split(name, "-")[2] + "/" }

// loseAllButTheCopy removes web, its LBU and its group behind the controller's back.
func (tc *testCluster) loseAllButTheCopy() {
	lbu, group := tc.lbu("web").Name, tc.ownGroup("web").ID
	tc.abandon("web")
	tc.Cloud.DeleteLoadBalancer(lbu)
	tc.Pass(period)
	tc.Cloud.Edit(func(state *simulator.State) { delete(state.Groups, group) })
}

func (tc *testCluster) cleanUp() cli.CleanupReport {
	ctx, cleaner := tc.cleaner(tc.Objects)
	report, err := cleaner.Delete(ctx)
	require.NoError(tc.T, err)
	return report
}

// statusAndPlan returns the text of these commands.
func (tc *testCluster) statusAndPlan() (string, string) {
	services, nodes, err := tc.Objects(tc.Life)
	require.NoError(tc.T, err)
	known := loadbalancer.Cluster{Services: services, Nodes: nodes}
	status, err := cli.Status(tc.Life, tc.Inventory(), cli.StatusRequest{Cluster: known})
	require.NoError(tc.T, err)
	plan, err := cli.Plan(tc.Life, tc.Inventory(), cli.PlanRequest{Cluster: known})
	require.NoError(tc.T, err)
	return status.String(), plan.String()
}

func TestACopyOfFormat2IsUsedWithNoWriteAndReplacedAtARenewal(t *testing.T) {
	runWithCopy(t, func(tc *testCluster, name string) {
		tc.moveCopy(name, format2Path(name))
		tc.Cloud.ResetCalls()
		tc.start()
		tc.Pass(4 * period)
		require.Empty(tc.T, tc.Cloud.Calls().Writes())

		tc.Kill()
		tc.setSecret("tls", testcerts.Options{Name: "second.invalid"})
		tc.start()
		tc.Pass(6 * period)
		require.Equal(tc.T, "second.invalid", tc.certificate("web"))
		require.Empty(tc.T, tc.events("web", "Repaired"))
		require.Len(tc.T, tc.copyNames(), 1)
		renewed := tc.Cloud.Snapshot().Certificates[tc.copyNames()[0]]
		require.Regexp(tc.T, `^osc-ccm-[0-9a-f]{12}-[0-9a-f]{16}$`, renewed.Name)
		require.Regexp(tc.T, `^/osc_ccm/[0-9a-f]{12}/vpc_[0-9a-f]{8}/$`, renewed.Path)
	})
}

func TestTheCopyOfAServiceThatIsGoneIsNamedAndDeleted(t *testing.T) {
	losses := map[string]func(tc *testCluster, name string){
		"with its LBU":      func(tc *testCluster, _ string) { tc.abandon("web") },
		"with nothing else": func(tc *testCluster, _ string) { tc.loseAllButTheCopy() },
		"of format 2 with its LBU": func(tc *testCluster, name string) {
			tc.moveCopy(name, format2Path(name))
			tc.abandon("web")
		},
		"of format 2 with its group": func(tc *testCluster, name string) {
			tc.moveCopy(name, format2Path(name))
			tc.Cloud.DeleteLoadBalancer(tc.lbu("web").Name)
			tc.abandon("web")
			tc.Pass(period)
		},
	}
	removers := map[string]func(*testCluster){
		"cleanup": func(tc *testCluster) { require.Contains(tc.T, tc.cleanUp().String(), "Nothing is left over") },
		"cleanup of a dead cluster": func(tc *testCluster) {
			tc.Cloud.TerminateVM(tc.nodes[0])
			ctx, cleaner := tc.cleaner(noKubeconfig)
			_, err := cleaner.Delete(ctx)
			require.NoError(tc.T, err)
		},
		"a controller that reads no Secrets any more": func(tc *testCluster) {
			tc.options.SecretNamespaces = nil
			tc.start()
			tc.Pass(3 * period)
		},
	}
	for loss, lose := range losses {
		for remover, remove := range removers {
			t.Run(loss+" by "+remover, func(t *testing.T) {
				runWithCopy(t, func(tc *testCluster, name string) {
					lose(tc, name)
					status, plan := tc.statusAndPlan()
					require.Contains(tc.T, status, name)
					require.Contains(tc.T, plan, name)
					remove(tc)
					require.Empty(tc.T, tc.copyNames())
				})
			})
		}
	}
}

func TestTheGroupThatTiesACopyOfFormat2ToItsClusterOutlastsIt(t *testing.T) {
	runWithCopy(t, func(tc *testCluster, name string) {
		tc.moveCopy(name, format2Path(name))
		tc.abandon("web")
		tc.deny("DeleteServerCertificate")
		ctx, cleaner := tc.cleaner(tc.Objects)
		report, err := cleaner.Delete(ctx)
		require.ErrorContains(tc.T, err, "DeleteServerCertificate")
		require.Contains(tc.T, report.String(), name)
		tc.start()
		tc.Pass(4 * period)
		tc.Kill()

		tc.Cloud.AllowAll()
		tc.cleanUp()
		require.Empty(tc.T, tc.copyNames())
	})
}

func TestCleanupNamesACopyThatItCannotDelete(t *testing.T) {
	for says, lose := range map[string]func(tc *testCluster, name string){
		"nothing shows for which cluster": func(tc *testCluster, name string) {
			tc.moveCopy(name, format2Path(name))
			tc.loseAllButTheCopy()
		},
		"no longer uses it": func(tc *testCluster, _ string) {
			tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(lbu *simulator.LoadBalancer) {
				lbu.Tags[cluster.TagDeletionPolicy] = "retain"
			})
			tc.abandon("web")
		},
		"cannot be listed": func(tc *testCluster, _ string) {
			tc.abandon("web")
			tc.deny("ReadServerCertificates")
		},
	} {
		runWithCopy(t, func(tc *testCluster, name string) {
			lose(tc, name)
			text := tc.cleanUp().String()
			require.Contains(tc.T, text, says)
			require.NotContains(tc.T, text, "Nothing is left")
			require.Equal(tc.T, []string{name}, tc.copyNames())
		})
	}
}

func TestCleanupDoesTheRestAndFailsIfTheCloudCannotListCertificates(t *testing.T) {
	runWithCopy(t, func(tc *testCluster, _ string) {
		tc.abandon("web")
		tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadServerCertificates"})
		ctx, cleaner := tc.cleaner(tc.Objects)
		report, err := cleaner.Delete(ctx)
		require.ErrorContains(tc.T, err, "run the command again")
		require.Contains(tc.T, report.String(), "delete LBU")
		require.NotContains(tc.T, report.String(), "Nothing is left")
	})
}

func TestAnUnusedCopyThatHasAnOwnerIsNoLeftover(t *testing.T) {
	moveAway := func(edit func(path []string)) func(*testCluster, string) {
		return func(tc *testCluster, name string) {
			path := strings.Split(tc.Cloud.Snapshot().Certificates[name].Path, "/")
			edit(path)
			tc.moveCopy(name, strings.Join(path, "/"))
			tc.loseAllButTheCopy()
		}
	}
	for whose, change := range map[string]func(tc *testCluster, name string){
		"another cluster's":        moveAway(func(path []string) { path[2] = "0123456789ab" }),
		"a clone's in another Net": moveAway(func(path []string) { path[3] = "vpc_ffffffff" }),
		"a user's":                 moveAway(func(path []string) { path[1] = "team" }),
		"a clone's in this Net": func(tc *testCluster, _ string) {
			vm := tc.Cloud.AddVM(tc.Cluster.Worker(0))
			tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(lbu *simulator.LoadBalancer) {
				lbu.Listeners = nil
				lbu.Backends = []simulator.Backend{{VMID: vm.ID}}
			})
			tc.abandon("web")
		},
		"that of a Service that has no LBU": func(tc *testCluster, _ string) {
			tc.Cloud.DeleteLoadBalancer(tc.lbu("web").Name)
			tc.Pass(period)
		},
	} {
		t.Run(whose, func(t *testing.T) {
			runWithCopy(t, func(tc *testCluster, name string) {
				change(tc, name)
				require.Contains(tc.T, tc.cleanUp().String(), "Nothing is left over")
				require.Equal(tc.T, []string{name}, tc.copyNames())
			})
		})
	}
}
