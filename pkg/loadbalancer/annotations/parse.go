package annotations

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// maxQuoted is how much of a value a message repeats.
const maxQuoted = 120

type parser struct {
	settings
	service *v1.Service
	policy  Policy
	table   []annotation
	// given holds the winning entry of each annotation that is set, by suffix.
	given map[string]entry
	// unreadable holds the suffixes whose value was refused, so that no second message follows from the first.
	unreadable map[string]bool
}

// Parse reads the whole Service and reports every problem, not just the first. It does not change the Service.
func Parse(service *v1.Service) Result { return Policy{}.Parse(service) }

// Parse reads a Service under the operator's policy.
func (policy Policy) Parse(service *v1.Service) Result {
	p := &parser{service: service, policy: policy, given: map[string]entry{}, unreadable: map[string]bool{}}
	p.readAnnotations()
	p.checkService()
	p.readSourceRanges()
	p.readType()
	p.buildInstances()
	p.buildListeners()
	p.buildHealthCheck()

	p.buildGroups()
	p.dropHarmfulDefaults()
	if p.AccessLog.Enabled && p.AccessLog.Bucket == "" {
		p.fail(keyLog, "needs a bucket, set "+oscPrefix+keyLogBucket)
	}
	if p.tlsPolicy != "" {
		p.warn(keyTLSPolicy, "has no effect, remove it")
	}
	if len(p.Invited) > 0 && !p.has(keyShare) {
		p.warn(keyInvited, "has no effect without "+oscPrefix+keyShare)
	}
	p.DrainingSet = p.has(keyDraining)
	p.PolicySet = p.has(keyDeletion)
	p.Retain = p.deletionPolicy == retainLBU || p.unreadable[keyDeletion]
	p.Paused = p.Paused || p.unreadable[keyPaused]
	return p.Result
}

func (p *parser) readAnnotations() {
	p.table = annotations(&p.settings)
	remaining := indexEntries(p.service.Annotations)
	for _, a := range p.table {
		if a.preset != "" {
			utilruntime.Must(a.value.read(a.preset))
		}
		if found := remaining.take(a); len(found) > 0 {
			p.read(a, found)
		} else if text, ok := p.policy.Defaults[a.suffix]; ok {
			p.given[a.suffix] = entry{key: "--default-annotations " + a.suffix, text: text, isDefault: true}
			_ = a.value.read(text) // Defaults.Set has checked it.
		}
	}
	p.checkUnknownKeys(remaining)
}

// read applies the first of an annotation's entries.
func (p *parser) read(a annotation, found []entry) {
	text := found[0].text
	p.given[a.suffix] = found[0]
	err := errUntrusted
	if !a.trusted || p.isTrusted() {
		err = readBounded(a.value, text)
	}
	if err != nil && !errors.Is(err, errUsePreset) {
		p.refuse(a.suffix, err)
	} else if wasReadAsOctal(text) {
		p.Reinterpreted |= a.freezes
	}
	if !found[0].hasDomain() {
		p.warn(a.suffix, "is applied, but its key lacks the prefix "+domain+"; add it")
	}
	for _, loser := range found[1:] {
		switch {
		case strings.EqualFold(loser.text, text), p.unreadable[a.suffix]:
		case meansOtherType(a, loser.text, text):
			p.refuse(a.suffix, contradiction(loser))
		default:
			p.Warnings = append(p.Warnings, loser.message("is overridden by "+found[0].key+", remove one of them"))
		}
	}
}

// wasReadAsOctal reports whether a number had another value while a leading 0 made it octal.
func wasReadAsOctal(text string) bool {
	n, err := strconv.ParseInt(text, 8, 32)
	return err == nil && text[0] == '0' && n > 7
}

func (p *parser) refuse(suffix string, err error) {
	p.fail(suffix, err.Error())
	p.unreadable[suffix] = true
}

func readBounded(v value, text string) error {
	if len(text) > maxValueBytes {
		return fmt.Errorf("is too long, use at most %d KiB", maxValueBytes>>10)
	}
	return v.read(text)
}

// clip keeps one long value from pushing the other problems out of the event.
func clip(text string) string {
	if len(text) <= maxQuoted {
		return text
	}
	return strings.ToValidUTF8(text[:maxQuoted], "") + "..."
}

func (e entry) message(problem string) string {
	return fmt.Sprintf("annotation %s: %q %s", e.short(), clip(e.text), problem)
}

func (p *parser) fail(suffix, problem string) {
	p.Errors = lists.AppendNew(p.Errors, p.given[suffix].message(problem))
	p.Frozen |= p.row(suffix).freezes
}

func (p *parser) warn(suffix, problem string) {
	p.Warnings = append(p.Warnings, p.given[suffix].message(problem))
}

func (p *parser) failField(freezes model.Settings, format string, args ...any) {
	p.Frozen |= freezes
	p.Errors = append(p.Errors, fmt.Sprintf(format, args...))
}

func (p *parser) warnField(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *parser) row(suffix string) annotation {
	return p.table[slices.IndexFunc(p.table, func(a annotation) bool { return a.suffix == suffix })]
}

func (p *parser) has(suffix string) bool {
	_, ok := p.given[suffix]
	return ok
}

// hasOwn is has without the operator's defaults.
func (p *parser) hasOwn(suffix string) bool { return p.has(suffix) && !p.given[suffix].isDefault }

func (p *parser) checkService() {
	if affinity := p.service.Spec.SessionAffinity; affinity != "" && affinity != v1.ServiceAffinityNone {
		p.warnField(
			"spec.sessionAffinity: %q holds only on each node, as the LBU cannot keep a client on one node; for "+
				"HTTP, see %s",
			affinity,
			oscPrefix+keyCookieSeconds,
		)
	}
	families := p.service.Spec.IPFamilies
	switch {
	case !slices.Contains(families, v1.IPv6Protocol):
	case slices.Contains(families, v1.IPv4Protocol):
		p.warnField(`spec.ipFamilies: "IPv6" is not something an LBU speaks, so only IPv4 is served`)
	default:
		p.failField(model.Instances, `spec.ipFamilies: "IPv6" is not something an LBU speaks, use IPv4`)
	}
}
