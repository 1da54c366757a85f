package annotations

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

var errUntrusted = errors.New(
	"is allowed only in the namespaces of --trusted-namespaces; remove it, or have this namespace added there",
)

// Policy is what the operator has decided for all Services. The zero value decides nothing.
type Policy struct {
	Defaults Defaults
	// Trusted lists the namespaces whose annotations may reach beyond their Service. Nil trusts all.
	Trusted []string
	// Internal, if set, is the type that the Service's LBUs had. It replaces the default, which never changes an LBU's
	// type.
	Internal *bool
}

func (p *parser) isTrusted() bool {
	return p.policy.Trusted == nil || slices.Contains(p.policy.Trusted, p.service.Namespace)
}

// Defaults are the values, by suffix, for Services that set a key in no spelling.
type Defaults map[string]string

// Set adds suffix=value pairs, separated by commas. A value may have commas of its own, and the last one for a suffix
// wins.
func (d *Defaults) Set(text string) error {
	table := annotations(&settings{})
	rows := map[string]annotation{}
	for _, a := range table {
		rows[a.suffix] = a
	}
	added := Defaults{}
	last := ""
	for part := range strings.SplitSeq(text, ",") {
		suffix, value, _ := strings.Cut(part, "=")
		suffix = clean(suffix)
		switch {
		case rows[suffix].suffix != "":
			added[suffix] = clean(value)
			last = suffix
		case suffix == "":
		case last != "" && rows[last].freezes == model.Tags:
			added[last] += "," + part
		default:
			return fmt.Errorf("%q is not the suffix of an annotation%s", suffix, suggest(table, suffix))
		}
	}
	for _, suffix := range slices.Sorted(maps.Keys(added)) {
		if !rows[suffix].defaultable {
			return fmt.Errorf("%s cannot be a default: it could break a Service that exists, "+
				"as it changes the wire protocol, the backends or the LBU's place, or names one resource", suffix)
		}
		if err := rows[suffix].value.read(added[suffix]); err != nil && !errors.Is(err, errUsePreset) {
			return fmt.Errorf("%s: %q %w", suffix, added[suffix], err)
		}
	}
	if *d == nil {
		*d = Defaults{}
	}
	maps.Copy(*d, added)
	return nil
}

// Pairs returns the defaults as suffix=value, sorted.
func (d Defaults) Pairs() []string {
	return lists.Map(slices.Sorted(maps.Keys(d)), func(suffix string) string { return suffix + "=" + d[suffix] })
}

// DecidesType reports whether there is a default for the type of an LBU.
func (d Defaults) DecidesType() bool { return d[keyInternal] != "" }

// IsInternal reports whether the default is an internal LBU.
func (d Defaults) IsInternal() bool {
	isInternal, _ := booleanOrRange.parse(d[keyInternal]) // Only a missing default cannot be read.
	return isInternal
}

// dropHarmfulDefaults sets aside the defaults that this Service could not work with.
func (p *parser) dropHarmfulDefaults() {
	if p.AccessLog.Enabled && p.AccessLog.Bucket == "" && !p.hasOwn(keyLog) {
		p.AccessLog.Enabled = false
		p.warn(keyLog, "has no effect without a bucket, set "+oscPrefix+keyLogBucket)
	}
	// Clients that bypass the LBU would miss the TLS or the PROXY header that it provides.
	if (p.has(keyProxy) || p.has(keyCertificate) || p.has(keySecret)) && !p.hasOwn(keyIPMode) {
		p.IPMode = v1.LoadBalancerIPModeProxy
	}
}
