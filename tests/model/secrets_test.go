package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// setSecret writes a TLS Secret, as cert-manager does.
func (tc *testCluster) setSecret(name string, options testcerts.Options) {
	crt, key := testcerts.New(options)
	secret := &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: splitName(name).Namespace, Name: splitName(name).Name},
		Type:       v1.SecretTypeTLS, Data: map[string][]byte{v1.TLSCertKey: crt, v1.TLSPrivateKeyKey: key},
	}
	if tc.Kube.Tracker.Add(secret) != nil {
		require.NoError(
			tc.T,
			tc.Kube.Tracker.Update(v1.SchemeGroupVersion.WithResource("secrets"), secret, secret.Namespace),
		)
	}
}

// certificate returns the name for which a Service's port 80 has a certificate, or "".
func (tc *testCluster) certificate(name string) string {
	listener, _ := tc.lbu(name).Listener(80)
	return tc.certificateOf(listener)
}

func (tc *testCluster) certificateOf(listener simulator.Listener) string {
	for _, upload := range tc.Cloud.Snapshot().Certificates {
		if upload.ORN() == listener.CertificateID {
			return upload.TLS.Leaf.DNSNames[0]
		}
	}
	return ""
}

func TestACertificateFollowsItsSecretAndABadOneChangesNothing(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.CertificateDelay = 5 * time.Second
	run(t, s, func(tc *testCluster) {
		tc.options.SecretNamespaces = []string{"default"}
		tc.start()
		tc.create("renewing", annotated("ssl-secret", "tls"))
		tc.create("other/web", annotated("ssl-secret", "tls"))
		tc.awaitRefusal("renewing", "InvalidService", "does not exist")
		tc.awaitRefusal("other/web", "InvalidService", "--tls-secret-namespaces")
		require.Empty(tc.T, tc.Cloud.Calls().Writes())

		tc.setSecret("tls", testcerts.Options{Name: "first.invalid"})
		tc.awaitServing("renewing")
		for says, bad := range map[string]testcerts.Options{
			"ECDSA": {ECDSA: true}, "not the key": {Mismatched: true}, "expired": {NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)},
		} {
			tc.setSecret("tls", bad)
			tc.awaitRefusal("renewing", "InvalidService", says)
			require.Equal(tc.T, "first.invalid", tc.certificate("renewing"))
		}

		expiry := time.Now().Add(90 * 24 * time.Hour).Truncate(time.Second)
		tc.setSecret("tls", testcerts.Options{Name: "second.invalid", NotAfter: expiry})
		tc.Pass(12 * period)
		require.Equal(tc.T, "second.invalid", tc.certificate("renewing"))
		require.Len(tc.T, tc.Cloud.Snapshot().Certificates, 1)
		require.Empty(tc.T, tc.Cloud.Calls().Of("DeleteLoadBalancerListeners"))
		require.EqualValues(
			tc.T,
			expiry.Unix(),
			tc.metric("osc_ccm_certificate_expiry_timestamp_seconds", map[string]string{"service_name": "renewing"}),
		)

		tc.edit("renewing", annotated("ssl-secret", ""))
		tc.Pass(4 * period)
		require.Empty(tc.T, tc.Cloud.Snapshot().Certificates)
	})
}

func TestASecretThatWasRenewedWhileNoProcessRanIsServedDespiteAPause(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.SecretNamespaces = []string{"default"}
		tc.setSecret("tls", testcerts.Options{Name: "first.invalid"})
		tc.serveWeb(annotated("ssl-secret", "tls"), annotated("paused", "true"))
		tc.Pass(4 * period)
		tc.Kill()
		tc.setSecret("tls", testcerts.Options{Name: "second.invalid"})
		tc.start()
		tc.Pass(4 * period)
		require.Equal(tc.T, "second.invalid", tc.certificate("web"))
		require.Empty(tc.T, tc.events("web", "Repaired"))

		tc.Cloud.EditLoadBalancer(
			tc.lbu("web").Name,
			func(l *simulator.LoadBalancer) { l.Listeners[0].CertificateID = "someone's" },
		)
		tc.awaitRefusal("web", "RepairHeld", "someone's")
	})
}

func TestTheActionsOfSecretsAndCookiesAreNamedWhenMissing(t *testing.T) {
	for _, action := range []string{"ReadServerCertificates", "CreateServerCertificate", "CreateLoadBalancerPolicy"} {
		run(t, realistic(1), func(tc *testCluster) {
			tc.options.SecretNamespaces = []string{"default"}
			tc.setSecret("tls", testcerts.Options{})
			tc.deny(action)
			tc.start()
			tc.create(
				"web",
				annotated("ssl-secret", "tls"),
				annotated("backend-protocol", "http"),
				annotated("sticky-cookie-seconds", "60"),
			)
			tc.awaitRefusal("web", "SyncLoadBalancerFailed", action)
		})
	}
}

func TestStickySessionsAreSetChangedAndRemoved(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(annotated("backend-protocol", "http"))
		var seen []string
		for _, cookie := range [][2]string{{"60", ""}, {"90", ""}, {"", "session"}, {"", ""}} {
			tc.edit("web", annotated("sticky-cookie-seconds", cookie[0]), annotated("sticky-cookie-name", cookie[1]))
			tc.Pass(period)
			lbu := tc.lbu("web")
			require.NoError(tc.T, tc.isInSync("web"))
			require.Len(tc.T, lbu.CookiePolicies, min(1, len(lbu.Sticky)))
			require.Equal(tc.T, lbu.Sticky[80], lbu.Sticky[443])
			require.NotContains(tc.T, seen, lbu.Sticky[80])
			seen = append(seen, lbu.Sticky[80])
		}
		require.Empty(tc.T, seen[3])
		require.Contains(tc.T, tc.events("web", "SettingIgnored")[0], "Local")
	})
}

func TestAnOrphanKeepsNoCopyOfASecret(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.SecretNamespaces = []string{"default"}
		tc.setSecret("tls", testcerts.Options{})
		tc.serveWeb(annotated("ssl-secret", "tls"))
		require.Len(tc.T, tc.Cloud.Snapshot().Certificates, 1)
		tc.Kill()
		tc.abandon("web")
		tc.start()
		tc.Pass(3 * period)
		require.Empty(tc.T, tc.Cloud.Snapshot().Certificates)
	})
}
