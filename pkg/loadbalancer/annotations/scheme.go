package annotations

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file settles whether a Service's LBUs are internal. In doubt, it gives no answer.

// awsTypeKey names the controller that serves a Service on AWS. It has no effect here.
const awsTypeKey = awsPrefix + "type"

// isPrivateOnAWS reports whether AWS makes a private load balancer for this value of that key, unless a scheme is set.
func isPrivateOnAWS(awsType entry) bool {
	return slices.Contains([]string{"external", "nlb-ip"}, strings.ToLower(awsType.text))
}

func (p *parser) readType() {
	own := p.hasOwn(keyInternal)
	p.TypeSet = own || p.has(keyScheme)
	internal := p.scheme == schemeInternal
	switch {
	case !p.TypeSet && p.policy.Internal != nil:
		p.Internal = *p.policy.Internal
	case p.scheme == "":
	case !own:
		p.Internal = internal
	case internal != p.Internal && !p.unreadable[keyInternal]:
		p.refuse(keyInternal, contradiction(p.given[keyScheme]))
	}
	p.TypeInDoubt = p.unreadable[keyInternal] || p.unreadable[keyScheme]
	if !p.TypeSet && !p.Internal {
		p.checkAWSType()
	}
}

func (p *parser) checkAWSType() {
	for _, awsType := range indexEntries(p.service.Annotations)[awsTypeKey] {
		if isPrivateOnAWS(awsType) {
			p.TypeInDoubt = true
			p.failField(model.Instances, "%s", awsType.message("gives a private load balancer on AWS, so it is "+
				"unclear whether the LBU should be internal; set "+oscPrefix+keyInternal+" to true or false"))
		}
	}
}

func contradiction(other entry) error {
	return fmt.Errorf("contradicts %s: %q, so it is unclear whether the LBU should be internal; remove one of them",
		other.short(), clip(other.text))
}

// meansOtherType reports whether two different values of one annotation disagree on the type.
func meansOtherType(a annotation, first, second string) bool {
	if a.suffix != keyInternal {
		return a.suffix == keyScheme
	}
	firstIsInternal, firstErr := booleanOrRange.parse(first)
	secondIsInternal, secondErr := booleanOrRange.parse(second)
	return firstErr != nil || secondErr != nil || firstIsInternal != secondIsInternal
}
