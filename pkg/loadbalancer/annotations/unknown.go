package annotations

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// awsEquivalents says what does the job of the keys that charts set for AWS.
var awsEquivalents = map[string]string{
	"subnets":                     oscPrefix + keySubnets,
	"eip-allocations":             oscPrefix + keyIPs,
	"target-group-attributes":     oscPrefix + keyProxy + " or " + oscPrefix + keyDraining,
	"attributes":                  oscPrefix + keyLog + " or " + oscPrefix + keyDeletion,
	"source-ranges":               "spec.loadBalancerSourceRanges",
	"security-group-prefix-lists": "spec.loadBalancerSourceRanges",
}

const sourceRangesSuffix = "source-ranges"

// A typo is at most this many letters away.
const maxTypo = 2

// checkUnknownKeys names every key that looks like ours and has no effect. If the annotation that was meant is one
// that guards, the key counts as a bad value of it.
func (p *parser) checkUnknownKeys(remaining entries) {
	for _, key := range slices.Sorted(maps.Keys(p.service.Annotations)) {
		e := entry{key: key, text: clean(p.service.Annotations[key])}
		name := strings.TrimPrefix(strings.ToLower(key), domain)
		wellFormed := hasKnownPrefix(name)
		wasRead := key == v1.AnnotationLoadBalancerSourceRangesKey || wellFormed && remaining[name] == nil
		suffix, looksOurs := splitPrefix(name)
		if e.text == "" || wasRead || !looksOurs {
			continue
		}
		near, isNear := p.typoOf(suffix)
		if !isNear && strings.EqualFold(e.text, string(retainLBU)) {
			// No other annotation takes this value.
			near = p.row(keyDeletion)
			isNear = true
		}
		switch {
		case narrowsSources(suffix) && !p.hasRanges():
			p.failField(
				model.Sources,
				"%s",
				e.message("has no effect, so it is unclear who may connect; use spec.loadBalancerSourceRanges"),
			)
		case isNear && near.guards && !p.hasOwn(near.suffix):
			p.unreadable[near.suffix] = true
			problem := "has a misspelt key, so it cannot be applied; use " + domain + oscPrefix + near.suffix
			p.failField(near.freezes, "%s", e.message(problem))
		case !wellFormed && isNear:
			p.Warnings = append(
				p.Warnings,
				e.message("is ignored, as the key is misspelt; use "+domain+oscPrefix+near.suffix),
			)
		case name == awsTypeKey && isPrivateOnAWS(e):
			// It means that the Service must choose a type, which checkAWSType sees to.
		case awsEquivalents[suffix] != "":
			p.Warnings = append(p.Warnings, e.message("has no effect on Outscale; use "+awsEquivalents[suffix]))
		case strings.HasPrefix(name, awsPrefix):
			p.Warnings = append(p.Warnings, e.message("has no effect on Outscale"+suggest(p.table, suffix)))
		default:
			p.Warnings = append(p.Warnings, e.message("is ignored, as the key is unknown"+suggest(p.table, suffix)))
		}
	}
}

// narrowsSources reports whether a key that has no effect was meant to say who may connect.
func narrowsSources(suffix string) bool {
	return isTypo(suffix, sourceRangesSuffix) || suffix == "security-group-prefix-lists"
}

const (
	cloudNames = `(osc|ocs|os|aws|outscale)`
	// nearPrefix is any domain, the cloud's name, and something like "load-balancer".
	nearPrefix = `^(?:[^/]*/)?(?:` + cloudNames + `[-_.]?)?(lbu?|l[a-z]{2,4}[-_.]?b[a-z]{5,8}?)[-_.]`
)

// prefixForm takes a key apart.
var prefixForm = regexp.MustCompile(nearPrefix + `(.+)$`)

// splitPrefix returns the suffix of a key whose prefix is ours, or nearly. Other clouds' prefixes are not.
func splitPrefix(name string) (suffix string, ok bool) {
	match := prefixForm.FindStringSubmatch(name)
	if match == nil {
		return "", false
	}
	suffix = strings.ReplaceAll(match[3], "_", "-")
	// Without a cloud's name, only Kubernetes' own key for source ranges is ours.
	return suffix, match[1] != "" || isTypo(suffix, sourceRangesSuffix) || !strings.Contains(name, "/")
}

func isTypo(typed, meant string) bool {
	return len(typed) <= len(meant)+maxTypo && levenshtein.ComputeDistance(typed, meant) <= typosIn(meant)
}

// typosIn returns how many letters of a suffix may be wrong.
func typosIn(suffix string) int { return min(maxTypo, len(suffix)/4) }

// typoOf returns the annotation that a suffix is nearest to, if it may be a typo of any.
func (p *parser) typoOf(suffix string) (nearest annotation, isNear bool) {
	fewest := maxTypo + 1
	for _, a := range p.table {
		for _, meant := range a.suffixes() {
			if !isTypo(suffix, meant) {
				continue
			}
			if typos := levenshtein.ComputeDistance(suffix, meant); typos < fewest {
				nearest = a
				fewest = typos
			}
		}
	}
	return nearest, fewest <= maxTypo
}

// suggest completes a message with the suffix that was probably meant. No suggestion is better than a far one.
func suggest(table []annotation, unknown string) string {
	firstWord := func(suffix string) string { return strings.Split(suffix, "-")[0] }
	for _, match := range []func(annotation) bool{
		func(a annotation) bool { return isTypo(unknown, a.suffix) },
		func(a annotation) bool {
			return strings.Contains(a.suffix, "-") && strings.Contains("-"+unknown+"-", "-"+a.suffix+"-")
		},
		func(a annotation) bool { return firstWord(a.suffix) == firstWord(unknown) },
	} {
		if found := lists.Select(table, match); len(found) == 1 {
			return "; did you mean " + oscPrefix + found[0].suffix + "?"
		}
	}
	return ""
}
