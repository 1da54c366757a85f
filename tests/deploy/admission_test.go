package deploy

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

const (
	domain = "service.beta.kubernetes.io/"
	osc    = domain + "osc-load-balancer-"
	aws    = domain + "aws-load-balancer-"
	orn    = "orn:ows:idauth::012345678910:server-certificate/Web"
)

type keys = map[string]string

// admission is a real API server that has the policy.
type admission struct {
	*testbed.Bed
	services corev1client.ServiceInterface
}

func annotated(name string, all keys) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: all},
		Spec: corev1.ServiceSpec{
			Type:  corev1.ServiceTypeLoadBalancer,
			Ports: []corev1.ServicePort{{Name: "http", Port: 80}, {Name: "https", Port: 443}},
		},
	}
}

// objection returns what the policy has against a new Service, or nothing. Any other error fails the test.
func (a admission) objection(t *testing.T, service *corev1.Service) string {
	t.Helper()
	_, err := a.services.Create(t.Context(), service, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return ""
	}
	_, objection, isPolicy := strings.Cut(err.Error(), "denied request: ")
	require.True(t, isPolicy, err)
	require.True(t, strings.HasPrefix(objection, "annotation "), "on %q: %v", service.Annotations, err)
	return objection
}

// install creates a policy and its binding, and waits until they refuse a Service.
func (a admission) install(t *testing.T, all objects, name string, refused *corev1.Service) {
	t.Helper()
	policy := decode[admissionv1.ValidatingAdmissionPolicy](t, all["ValidatingAdmissionPolicy/"+name])
	binding := decode[admissionv1.ValidatingAdmissionPolicyBinding](t, all["ValidatingAdmissionPolicyBinding/"+name])
	// As shipped, an error of CEL or a cost over the limit would pass unseen.
	require.Equal(t, admissionv1.Ignore, *policy.Spec.FailurePolicy)
	policy.Spec.FailurePolicy = new(admissionv1.Fail)

	client := a.Client.AdmissionregistrationV1()
	_, err := client.ValidatingAdmissionPolicies().Create(t.Context(), &policy, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = client.ValidatingAdmissionPolicyBindings().Create(t.Context(), &binding, metav1.CreateOptions{})
	require.NoError(t, err)
	require.NoError(t, testbed.Await(t.Context(), 2*time.Minute, func() error {
		if a.objection(t, refused) == "" {
			return fmt.Errorf("policy %s is not in force", name)
		}
		return nil
	}))
}

func TestTheAdmissionPolicy(t *testing.T) {
	t.Parallel()
	bed, err := testbed.Start(t.Context(), testbed.Options{DeclareOnly: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, bed.Close()) })
	a := admission{Bed: bed, services: bed.Client.CoreV1().Services(metav1.NamespaceDefault)}

	older := annotated("older", keys{osc + "internal": "maybe", osc + "intrenal": "true"})
	older.Finalizers = []string{"example.com/first", "example.com/second"}
	_, err = a.services.Create(t.Context(), older, metav1.CreateOptions{})
	require.NoError(t, err)
	shipped := parseObjects(t, read(t, "deploy/admission-policy.yaml"))
	a.install(t, shipped, "osc-ccm-annotations", annotated("web", older.Annotations))

	t.Run("says what to do", a.saysWhatToDo)
	t.Run("agrees with the parser on values", a.agreesOnValues)
	t.Run("agrees with the parser on keys", a.agreesOnKeys)
	t.Run("reads the spelling that the parser reads", a.readsTheWinner)
	t.Run("stays within the cost limits", a.staysWithinCostLimits)
	t.Run("lets a bad Service be updated and deleted", a.sparesAnOlderService)
	t.Run("checks only what the release serves", a.checksOnlyServedServices)
}

func (a admission) saysWhatToDo(t *testing.T) {
	for want, all := range map[string]keys{
		osc + `internal: "ture" is not a boolean, use true or false`:    {osc + "internal": "ture"},
		aws + `instances: "4" is not allowed, use 1 to 3`:               {aws + "instances": " 4\n"},
		`"80,htps" has an item that names no port of this Service`:      {osc + "proxy-protocol": "80,htps"},
		"is misspelt; use " + osc + "internal":                          {aws + "intrenal": "true"},
		"is misspelt; use " + osc + "security-group":                    {aws + "security-gruops": "sg-01"},
		"is misspelt; use spec.loadBalancerSourceRanges":                {osc + "source-ranges": "192.0.2.0/24"},
		osc + "colour would have no effect, as the key is unknown":      {osc + "colour": "blue"},
		`..." is too long, use at most 16384 bytes`:                     {osc + "ip-pool": strings.Repeat("é", 8193)},
		`"a\nb" is not the name of a cookie, use one such as SESSIONID`: {osc + "sticky-cookie-name": "a\nb"},
	} {
		assert.Contains(t, a.objection(t, annotated("web", all)), want)
	}
}

// samples are values of every type, in groups: good ones, those at a limit, and common mistakes.
var samples = [][]string{
	strings.Fields(`0 1 2 3 4 5 6 10 11 32 33 60 61 600 601 3600 3601 65535 65536 604800 604801 2147483647 2147483648
		99999999999999999999 -0 -5 +5 +0 00 005 08 060 0x0 0x2 0X3C 0b11 0o5 0_5 1_0 1.5 10s 1e2`),
	strings.Fields(`true false t F yes no on OFF y n ture "true"
		0.0.0.0/0 10.0.0.1/8 ::/0 ::ffff:10.0.0.0/104 10.0.0.0/33`),
	strings.Fields(`internal internet-facing tcp ssl HTTP https udp hostname ip both Proxy vip delete retain
		traffic-port *`),
	strings.Fields(`eu-west-2a eu-west-2-b eu-west-2 subnet-0a1b2c3d subnet-xyz sg-0A1B2C3D sg- eipalloc-0a1b
		ipalloc-0a1b 192.0.2.1 192.0.2.01 192.0.2.256 ::1 ::ffff:192.0.2.1`),
	{"/healthz", "/a b", "my-name", "my_name", "my.name", "---", "shop/web", "it's", "80 443"},
	{
		"a=b", "a = b", "a=", "=b", "a=b=c", "example.com/role=web", "Example.com/role=web", "a=-b", "é=ü",
		"a=" + strings.Repeat("é", 255), "a=" + strings.Repeat("é", 256), "a=" + strings.Repeat("b", 64),
	},
	{
		orn, orn + "," + orn, "arn:aws:acm:eu-west-1:0:certificate/1", "arn:ows:iam::0:server-certificate/a",
		"orn:ows:idauth::0:server-certificate/osc-ccm-0123456789ab-0123456789abcdef",
	},
	repeated("a", 32, 33, 63, 64, 128, 129, 253, 254, 255, 256),
}

func repeated(text string, counts ...int) (texts []string) {
	for _, count := range counts {
		texts = append(texts, strings.Repeat(text, count))
	}
	return texts
}

// needsMore matches the parser's errors that the policy leaves to validate, as they are about more than one value.
var needsMore = regexp.MustCompile(
	`needs a bucket|there is no certificate|lists the targetPort|did you mean \d|two values`,
)

// notDecimal matches the numbers whose size the policy cannot tell.
var notDecimal = regexp.MustCompile(`(?i)0[xbo]|[0-9]_[0-9]`)

// parse returns the errors and the warnings of the parser, for a Service as the API server would store it.
func parse(all keys) (problems, warnings string) {
	service := annotated("web", all)
	service.Spec.Ports[0].NodePort = 30080
	service.Spec.Ports[1].NodePort = 30443
	result := annotations.Parse(service)
	bad := slices.DeleteFunc(slices.Concat(result.Errors, result.NameErrors), needsMore.MatchString)
	return strings.Join(bad, "; "), strings.Join(result.Warnings, "; ")
}

func pick[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

// retyped returns a text as someone may type or paste it. It may or may not mean the same.
func retyped(random *rand.Rand, text string, others []string) string {
	blank := func() string {
		return pick(random, "", " ", "\t", "\n", "\r\n", ",", " , ", "\u00a0", "\u200b", "\ufeff", "\u2028", "\u0085")
	}
	switch random.IntN(6) {
	case 0:
		text = strings.ToUpper(text)
	case 1, 2:
		text += blank() + pick(random, ",", "\n", ";") + blank() + pick(random, others...)
	case 3:
		text = mistyped(random, text, "a0-_.=/:*+ \n\u200bé")
	}
	return blank() + text + blank()
}

// mistyped adds, drops, replaces or swaps letters in one place.
func mistyped(random *rand.Rand, text, alphabet string) string {
	letters := []rune(text)
	i := random.IntN(len(letters))
	switch random.IntN(4) {
	case 0:
		letters = slices.Insert(letters, i, pick(random, []rune(alphabet)...))
	case 1:
		letters = slices.Delete(letters, i, i+1)
	case 2:
		letters[i] = pick(random, []rune(alphabet)...)
	default:
		slices.Reverse(letters[i:min(i+2, len(letters))])
	}
	return string(letters)
}

func goodSamples(key string) []string {
	return slices.DeleteFunc(slices.Concat(samples...), func(text string) bool {
		problems, _ := parse(keys{key: text})
		return problems != ""
	})
}

func (a admission) agreesOnValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var refused, accepted int
	seen := map[string]bool{}
	for _, row := range annotations.AdmissionRules().Annotations {
		good := goodSamples(osc + row.Suffix)
		require.NotEmpty(t, good, row.Suffix)
		texts := []string{"", " ,\u200b"}
		// The first annotation with a rule gets the whole of each group that has a good value for it.
		for _, group := range samples {
			isGood := func(text string) bool { return slices.Contains(good, text) }
			if !seen[row.Test] && slices.ContainsFunc(group, isGood) {
				texts = append(texts, group...)
			} else {
				texts = append(texts, pick(random, group...))
			}
		}
		seen[row.Test] = true
		for range 20 {
			texts = append(texts, retyped(random, pick(random, good...), good))
		}
		if row.MaxItems > 0 {
			texts = append(texts, repeated(good[0]+",", row.MaxItems, row.MaxItems+1)...)
		}

		for _, text := range texts {
			key := pick(random, domain, domain, "") + pick(random, row.Spellings...)
			all := keys{pick(random, key, key, strings.ToUpper(key)): text}
			problems, _ := parse(all)
			objection := a.objection(t, annotated("web", all))
			switch {
			case problems == "":
				accepted++
				assert.Empty(t, objection, "the parser accepts %q", all)
			case objection != "":
				refused++
			default:
				assert.Regexp(t, notDecimal, text, "only the parser refuses %q: %s", all, problems)
			}
		}
	}
	t.Logf("Both accept %d values, and both refuse %d.", accepted, refused)
	assert.Greater(t, min(accepted, refused), 500)
}

func (a admission) agreesOnKeys(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var refused int
	for _, row := range annotations.AdmissionRules().Annotations {
		text := goodSamples(osc + row.Suffix)[0]
		for _, name := range row.Spellings {
			all := keys{domain + name: text, name: text, strings.ToUpper(domain + name): text}
			assert.Empty(t, a.objection(t, annotated("web", all)))
		}
		for range 12 {
			key := domain + strings.Trim(mistyped(random, pick(random, row.Spellings...), "aes-_."), "-_.")
			problems, warnings := parse(keys{key: text})
			objection := a.objection(t, annotated("web", keys{key: text}))
			isUnknown := strings.HasPrefix(key, osc) && strings.Contains(warnings, "unknown")
			if problems != "" || strings.Contains(warnings, "misspelt") || isUnknown {
				refused++
				assert.NotEmpty(t, objection, "the parser says: %s%s", problems, warnings)
			} else if !strings.Contains(warnings, "has no effect on Outscale") {
				assert.Empty(t, objection, "the parser says: %s", warnings)
			}
		}
	}
	t.Logf("Both refuse %d keys.", refused)
	assert.Greater(t, refused, 200)

	assert.Empty(t, a.objection(t, annotated("web", keys{
		aws + "type":                            "nlb",
		aws + "nlb-target-type":                 "ip",
		aws + "subnets":                         "a,b",
		aws + "attributes":                      "a=b",
		osc + "colour":                          "",
		domain + "azure-load-balancer-internal": "maybe",
		domain + "load-balancer-source-ranges":  "192.0.2.0/24",
		"example.com/load-balancer-name":        "my_name",
		"lb-owner":                              "shop",
	})))
	for _, key := range []string{
		domain + "load-balancer-source-range", domain + "loadbalancer-source-ranges", aws + "source-ranges",
		"service.kubernetes.io/osc-load-balancer-internal", domain + "osc_load_balancer_ssl_cert",
	} {
		assert.Contains(t, a.objection(t, annotated("web", keys{key: "true"})), "misspelt", key)
	}
}

func (a admission) readsTheWinner(t *testing.T) {
	for suffix, good := range (keys{"security-group": "sg-01", "ssl-cert": orn}) {
		spellings := []string{
			osc + suffix, aws + suffix, strings.ToUpper(osc + suffix), osc + strings.ToUpper(suffix),
			"osc-load-balancer-" + suffix, "aws-load-balancer-" + suffix,
		}
		if suffix == "security-group" {
			spellings = append(spellings, aws+"security-groups")
		}
		for _, first := range spellings {
			for _, second := range spellings {
				all := keys{first: good, second: "bad"}
				problems, _ := parse(all)
				assert.Equal(t, problems == "", a.objection(t, annotated("web", all)) == "", all)
			}
		}
	}
}

func (a admission) staysWithinCostLimits(t *testing.T) {
	largest := keys{}
	for _, row := range annotations.AdmissionRules().Annotations {
		text := slices.MaxFunc(goodSamples(osc+row.Suffix), func(a, b string) int { return len(a) - len(b) })
		if row.MaxItems > 0 {
			text = strings.Repeat(text+",", min(row.MaxItems, 16000/(len(text)+1)))
		}
		largest[osc+row.Suffix] = text
		largest[aws+row.Suffix] = text
	}
	for i := range 40 {
		largest[fmt.Sprint(aws, "only-on-the-other-cloud-", i)] = "true"
	}
	assert.Empty(t, a.objection(t, annotated("web", largest)))
	largest[osc+"paused"] = "maybe"
	assert.Contains(t, a.objection(t, annotated("web", largest)), "is not a boolean")

	// The API server takes 256 KiB of annotations.
	huge := keys{osc + "target-node-labels": strings.Repeat("a,", 130_000)}
	assert.Contains(t, a.objection(t, annotated("web", huge)), "is too long")
}

func (a admission) sparesAnOlderService(t *testing.T) {
	patch := func(body string, subresource ...string) error {
		_, err := a.services.Patch(
			t.Context(), "older", types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresource...)
		return err
	}
	annotate := func(key, value string) error {
		return patch(fmt.Sprintf(`{"metadata": {"annotations": {%q: %s}}}`, key, value))
	}
	require.NoError(t, patch(`{"metadata": {"labels": {"team": "shop"}}}`))
	require.NoError(t, patch(`{"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}`))
	require.NoError(t, patch(`{"status": {"loadBalancer": {"ingress": [{"hostname": "example.com"}]}}}`, "status"))
	require.NoError(t, patch(`{"metadata": {"finalizers": ["example.com/first"]}}`))
	require.NoError(t, annotate("example.com/owner", `"shop"`))
	require.NoError(t, annotate(osc+"paused", `"true"`))
	require.NoError(t, annotate(osc+"intrenal", "null"))
	require.ErrorContains(t, annotate(osc+"paused", `"maybe"`), "is not a boolean")
	require.ErrorContains(t, annotate(osc+"internal", `"perhaps"`), "is not a boolean")

	require.NoError(t, a.services.Delete(t.Context(), "older", metav1.DeleteOptions{}))
	require.NoError(t, patch(`{"metadata": {"finalizers": null, "annotations": {"`+osc+`paused": "maybe"}}}`))
	_, err := a.services.Get(t.Context(), "older", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), err)
}

func (a admission) checksOnlyServedServices(t *testing.T) {
	bad := keys{osc + "internal": "maybe"}
	plain := annotated("plain", bad)
	plain.Spec.Type = corev1.ServiceTypeClusterIP
	plain, err := a.services.Create(t.Context(), plain, metav1.CreateOptions{})
	require.NoError(t, err)
	plain.Spec.Type = corev1.ServiceTypeLoadBalancer
	_, err = a.services.Update(t.Context(), plain, metav1.UpdateOptions{})
	require.ErrorContains(t, err, "is not a boolean")
	assert.Empty(t, a.objection(t, annotated("bare", nil)))

	withClass := func(class string) *corev1.Service {
		service := annotated("web", bad)
		service.Spec.LoadBalancerClass = &class
		return service
	}
	assert.Empty(t, a.objection(t, withClass("osc-ccm")))
	canary := render(t, "--set=canary=true,admissionPolicy.enabled=true")
	a.install(t, canary, "osc-ccm-canary-annotations", withClass("osc-ccm"))
	assert.Empty(t, a.objection(t, withClass("example.com/other")))
	assert.Contains(t, canary["ValidatingAdmissionPolicy/osc-ccm-canary-annotations"], `in ["osc-ccm"]`)
}

func TestTheChartInstallsTheAdmissionPolicyOnlyOnRequest(t *testing.T) {
	t.Parallel()
	assert.NotContains(t, helmTemplate(t), "ValidatingAdmissionPolicy")
	all := render(t, "--set=admissionPolicy.enabled=true,admissionPolicy.action=Warn,loadBalancerClass=edge")
	assert.Contains(t, all["ValidatingAdmissionPolicy/osc-ccm-annotations"], `in ["","edge"]`)
	assert.Contains(t, all["ValidatingAdmissionPolicyBinding/osc-ccm-annotations"], "validationActions: [Warn]")
}
