package model

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")

// guide is the YAML that a page of the manual shows.
type guide struct {
	services []*v1.Service
	// others are the documents that are not Services, such as values for a chart.
	others []string
}

func readGuide(t *testing.T, path string) (g guide) {
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, block := range yamlBlock.FindAllStringSubmatch(string(page), -1) {
		for document := range strings.SplitSeq(block[1], "\n---\n") {
			if !strings.Contains(document, "kind: Service\n") {
				g.others = append(g.others, document)
				continue
			}
			service := &v1.Service{}
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), service))
			g.services = append(g.services, service)
		}
	}
	return g
}

// applyManifest creates a Service with the defaults that an API server gives it, and returns its name.
func (w *world) applyManifest(manifest *v1.Service) string {
	name := strings.TrimPrefix(manifest.Namespace+"/"+manifest.Name, "/")
	w.create(name, func(service *v1.Service) {
		service.Annotations, service.Spec = manifest.DeepCopy().Annotations, *manifest.Spec.DeepCopy()
		for i, port := range service.Spec.Ports {
			service.Spec.Ports[i].Protocol = cmp.Or(port.Protocol, v1.ProtocolTCP)
		}
	})
	return name
}

// follow starts the controller, applies the manifests, and waits until they serve without a warning.
func (w *world) follow(manifests ...*v1.Service) {
	w.start()
	for _, manifest := range manifests {
		w.awaitServing(w.applyManifest(manifest))
	}
	require.Empty(w.T, w.warnings())
}

// guideChecks hold each page that has a manifest to what its text says.
var guideChecks = map[string]func(*world, guide){
	"first-day.md":       followCanaryGuide,
	"ingress.md":         followIngressGuide,
	"keep-address.md":    followAddressGuide,
	"share.md":           followShareGuide,
	"sticky-sessions.md": followStickyGuide,
	"tenants.md":         followTenantsGuide,
	"tls.md":             followTLSGuide,
	"zones.md":           followZonesGuide,
}

func TestTheManifestsOfEachGuideDoWhatItSays(t *testing.T) {
	paths, err := filepath.Glob("../../docs/guides/*.md")
	require.NoError(t, err)
	var pages []string
	for _, path := range paths {
		page, g := filepath.Base(path), readGuide(t, path)
		if len(g.services) == 0 {
			continue
		}
		pages = append(pages, page)
		t.Run(page, func(t *testing.T) {
			require.Contains(t, guideChecks, page)
			s := realistic(2)
			s.cluster.Subregions = 3
			run(t, s, func(w *world) { guideChecks[page](w, g) })
		})
	}
	require.Equal(t, slices.Sorted(maps.Keys(guideChecks)), pages)
}

func followCanaryGuide(w *world, g guide) {
	w.options.Class, w.options.ClassOnly = "osc-ccm", true
	w.create("classless")
	w.follow(g.services...)
	require.Empty(w.T, w.service("classless").Status.LoadBalancer.Ingress)
	before := w.lbu("canary").DNSName

	w.options.ClassOnly = false
	w.start()
	w.awaitServing("canary", "classless")
	require.Equal(w.T, before, w.lbu("canary").DNSName)
}

func followIngressGuide(w *world, g guide) {
	w.follow(g.services...)
	lbu, service := w.lbu("ingress"), w.service("ingress")
	require.EqualValues(w.T, service.Spec.HealthCheckNodePort, lbu.Check.Port)
	for _, port := range service.Spec.Ports {
		require.True(w.T, slices.ContainsFunc(lbu.BackendPolicies[int(port.NodePort)], func(name string) bool { return lbu.Policies[name] }))
	}
}

func followAddressGuide(w *world, g guide) {
	w.follow(g.services[0])
	before := w.lbu("web")
	requireSameAddress := func(name string) {
		w.awaitServing(name)
		require.Equal(w.T, before.DNSName, w.lbu(name).DNSName)
		require.Equal(w.T, before.PublicIP, w.lbu(name).PublicIP)
	}
	w.delete("web")
	w.awaitGone("web")
	require.False(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), "shop", 80).Admitted)
	requireSameAddress(w.applyManifest(g.services[0]))

	heir := w.applyManifest(g.services[1])
	w.Pass(period)
	require.Contains(w.T, w.condition(heir, inSync).Message, "in use")
	w.delete("web")
	requireSameAddress(heir)

	// An LBU from Terraform has no tag but the two that offer it.
	w.Kill()
	w.Kube.LoseService(metav1.NamespaceDefault, heir)
	w.Cloud.EditLoadBalancer("shop", func(l *simulator.LoadBalancer) {
		l.Tags = simulator.Tags{"OscK8sDeletionPolicy": "retain", "OscK8sNamespace": metav1.NamespaceDefault}
		l.GroupIDs = []string{w.Cluster.Groups.Worker}
	})
	w.start()
	requireSameAddress(w.applyManifest(g.services[1]))
}

func followShareGuide(w *world, g guide) {
	w.follow(g.services...)
	name, stranger := w.lbu("web").Name, w.Cloud.Ranges().Client(0)
	require.Equal(w.T, name, w.lbu("mqtt").Name)
	require.True(w.T, w.Cloud.ClientToLoadBalancer(stranger, name, 80).Admitted)
	require.False(w.T, w.Cloud.ClientToLoadBalancer(stranger, name, 1883).Admitted)
}

func followStickyGuide(w *world, g guide) {
	w.follow(g.services...)
	lbu := w.lbu("web")
	require.Contains(w.T, lbu.CookiePolicies, lbu.Sticky[80])
}

func followTenantsGuide(w *world, g guide) {
	var values struct {
		TrustedNamespaces  []string          `json:"trustedNamespaces"`
		DefaultAnnotations map[string]string `json:"defaultAnnotations"`
	}
	require.NoError(w.T, yaml.UnmarshalStrict([]byte(g.others[0]), &values))
	w.options.TrustedNamespaces, w.options.Defaults = values.TrustedNamespaces, values.DefaultAnnotations
	w.start()
	name := w.applyManifest(g.services[0])
	w.Within(ample, func() error { return w.isInSync(name) })
	require.True(w.T, w.lbu(name).Internal)

	w.edit(name, annotated("share", "edge"))
	w.Pass(period)
	require.Equal(w.T, "InvalidService", w.condition(name, inSync).Reason)
	require.True(w.T, w.lbu(name).Internal)
}

func followTLSGuide(w *world, g guide) {
	secret := func() *v1.Secret {
		crt, key := testcerts.New(testcerts.Options{NotBefore: time.Now(), NotAfter: time.Now().AddDate(0, 3, 0)})
		return &v1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "web-tls"}, Type: v1.SecretTypeTLS,
			Data: map[string][]byte{v1.TLSCertKey: crt, v1.TLSPrivateKeyKey: key},
		}
	}
	secrets := w.Client().CoreV1().Secrets(metav1.NamespaceDefault)
	_, err := secrets.Create(w.Life, secret(), metav1.CreateOptions{})
	require.NoError(w.T, err)
	w.options.SecretNamespaces = []string{metav1.NamespaceDefault}
	w.follow(g.services...)
	plain, _ := w.lbu("web").Listener(80)
	first, _ := w.lbu("web").Listener(443)
	require.Equal(w.T, []string{"HTTP", "HTTPS"}, []string{plain.Protocol, first.Protocol})

	_, err = secrets.Update(w.Life, secret(), metav1.UpdateOptions{})
	require.NoError(w.T, err)
	w.Pass(period)
	w.awaitServing("web")
	renewed, _ := w.lbu("web").Listener(443)
	require.NotEqual(w.T, first.CertificateID, renewed.CertificateID)
}

func followZonesGuide(w *world, g guide) {
	w.follow(g.services...)
	lbus, err := w.lbus("web")
	require.NoError(w.T, err)
	require.Len(w.T, lbus, 2)
	subnets := w.Cloud.Snapshot().Subnets
	require.NotEqual(w.T, subnets[lbus[0].SubnetID].Subregion, subnets[lbus[1].SubnetID].Subregion)
	for _, entry := range w.service("web").Status.LoadBalancer.Ingress {
		require.Empty(w.T, entry.Hostname)
	}

	w.edit("web", annotated("subnet-id", lbus[0].SubnetID+","+lbus[1].SubnetID))
	w.Pass(period)
	w.edit("web", annotated("instances", "1"), annotated("subnet-id", lbus[1].SubnetID))
	w.Pass(period)
	w.awaitServing("web")
	require.Len(w.T, w.service("web").Status.LoadBalancer.Ingress, 1)
	require.Equal(w.T, lbus[1].PublicIP, w.lbu("web").PublicIP)
}
