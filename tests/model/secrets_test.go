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
func (w *world) setSecret(name string, options testcerts.Options) {
	crt, key := testcerts.New(options)
	secret := &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: splitName(name).Namespace, Name: splitName(name).Name},
		Type:       v1.SecretTypeTLS, Data: map[string][]byte{v1.TLSCertKey: crt, v1.TLSPrivateKeyKey: key},
	}
	if w.Kube.Tracker.Add(secret) != nil {
		require.NoError(w.T, w.Kube.Tracker.Update(v1.SchemeGroupVersion.WithResource("secrets"), secret, secret.Namespace))
	}
}

// certificate returns the name for which a Service's port 80 has a certificate, or "".
func (w *world) certificate(name string) string {
	listener, _ := w.lbu(name).Listener(80)
	return w.certificateOf(listener)
}

func (w *world) certificateOf(listener simulator.Listener) string {
	for _, upload := range w.Cloud.Snapshot().Certificates {
		if upload.ORN() == listener.CertificateID {
			return upload.TLS.Leaf.DNSNames[0]
		}
	}
	return ""
}

func TestACertificateFollowsItsSecretAndABadOneChangesNothing(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.CertificateDelay = 5 * time.Second
	run(t, s, func(w *world) {
		w.options.SecretNamespaces = []string{"default"}
		w.start()
		w.create("renewing", annotated("ssl-secret", "tls"))
		w.create("other/web", annotated("ssl-secret", "tls"))
		w.awaitRefusal("renewing", "InvalidService", "does not exist")
		w.awaitRefusal("other/web", "InvalidService", "--tls-secret-namespaces")
		require.Empty(w.T, w.Cloud.Calls().Writes())

		w.setSecret("tls", testcerts.Options{Name: "first.invalid"})
		w.awaitServing("renewing")
		for says, bad := range map[string]testcerts.Options{
			"ECDSA": {ECDSA: true}, "not the key": {Mismatched: true}, "expired": {NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)},
		} {
			w.setSecret("tls", bad)
			w.awaitRefusal("renewing", "InvalidService", says)
			require.Equal(w.T, "first.invalid", w.certificate("renewing"))
		}

		expiry := time.Now().Add(90 * 24 * time.Hour).Truncate(time.Second)
		w.setSecret("tls", testcerts.Options{Name: "second.invalid", NotAfter: expiry})
		w.Pass(12 * period)
		require.Equal(w.T, "second.invalid", w.certificate("renewing"))
		require.Len(w.T, w.Cloud.Snapshot().Certificates, 1)
		require.Empty(w.T, w.Cloud.Calls().Of("DeleteLoadBalancerListeners"))
		require.EqualValues(w.T, expiry.Unix(), w.metric("osc_ccm_certificate_expiry_timestamp_seconds", map[string]string{"service_name": "renewing"}))

		w.edit("renewing", annotated("ssl-secret", ""))
		w.Pass(4 * period)
		require.Empty(w.T, w.Cloud.Snapshot().Certificates)
	})
}

func TestASecretThatWasRenewedWhileNoProcessRanIsServedDespiteAPause(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.options.SecretNamespaces = []string{"default"}
		w.setSecret("tls", testcerts.Options{Name: "first.invalid"})
		w.serveWeb(annotated("ssl-secret", "tls"), annotated("paused", "true"))
		w.Pass(4 * period)
		w.Kill()
		w.setSecret("tls", testcerts.Options{Name: "second.invalid"})
		w.start()
		w.Pass(4 * period)
		require.Equal(w.T, "second.invalid", w.certificate("web"))
		require.Empty(w.T, w.events("web", "Repaired"))

		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(l *simulator.LoadBalancer) { l.Listeners[0].CertificateID = "someone's" })
		w.awaitRefusal("web", "RepairHeld", "someone's")
	})
}

func TestTheActionsOfSecretsAndCookiesAreNamedWhenMissing(t *testing.T) {
	for _, action := range []string{"ReadServerCertificates", "CreateServerCertificate", "CreateLoadBalancerPolicy"} {
		run(t, realistic(1), func(w *world) {
			w.options.SecretNamespaces = []string{"default"}
			w.setSecret("tls", testcerts.Options{})
			w.deny(action)
			w.start()
			w.create("web", annotated("ssl-secret", "tls"), annotated("backend-protocol", "http"), annotated("sticky-cookie-seconds", "60"))
			w.awaitRefusal("web", "SyncLoadBalancerFailed", action)
		})
	}
}

func TestStickySessionsAreSetChangedAndRemoved(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(annotated("backend-protocol", "http"))
		var seen []string
		for _, cookie := range [][2]string{{"60", ""}, {"90", ""}, {"", "session"}, {"", ""}} {
			w.edit("web", annotated("sticky-cookie-seconds", cookie[0]), annotated("sticky-cookie-name", cookie[1]))
			w.Pass(period)
			lbu := w.lbu("web")
			require.NoError(w.T, w.isInSync("web"))
			require.Len(w.T, lbu.CookiePolicies, min(1, len(lbu.Sticky)))
			require.Equal(w.T, lbu.Sticky[80], lbu.Sticky[443])
			require.NotContains(w.T, seen, lbu.Sticky[80])
			seen = append(seen, lbu.Sticky[80])
		}
		require.Empty(w.T, seen[3])
		require.Contains(w.T, w.events("web", "SettingIgnored")[0], "Local")
	})
}

func TestAnOrphanKeepsNoCopyOfASecret(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.options.SecretNamespaces = []string{"default"}
		w.setSecret("tls", testcerts.Options{})
		w.serveWeb(annotated("ssl-secret", "tls"))
		require.Len(w.T, w.Cloud.Snapshot().Certificates, 1)
		w.Kill()
		w.abandon("web")
		w.start()
		w.Pass(3 * period)
		require.Empty(w.T, w.Cloud.Snapshot().Certificates)
	})
}
