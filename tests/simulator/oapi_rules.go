package simulator

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
)

// ruleEntry is a rule on the wire, where it can have many sources.
type ruleEntry struct {
	ID       string       `json:"SecurityGroupRuleId"`
	Protocol Protocol     `json:"IpProtocol"`
	From     *int         `json:"FromPortRange"`
	To       *int         `json:"ToPortRange"`
	Ranges   []string     `json:"IpRanges,omitempty"`
	Members  []ruleMember `json:"SecurityGroupsMembers,omitempty"`
	Services []string     `json:"ServiceIds,omitempty"`
}

type ruleMember struct {
	ID        string `json:"SecurityGroupId"`
	Name      string `json:"SecurityGroupName,omitempty"`
	AccountID string `json:"AccountId"`
}

func (w *world) renderRules(scope string, rules []Rule) []*ruleEntry {
	entries, byKey := []*ruleEntry{}, map[Rule]*ruleEntry{}
	for _, r := range rules {
		key := Rule{Protocol: r.Protocol, From: r.From, To: r.To}
		if w.Behavior.UnmergedRules {
			key = r
		}
		entry := byKey[key]
		if entry == nil {
			id := fmt.Sprintf("sgr-%08x", crc32.ChecksumIEEE(fmt.Append(nil, scope, key)))
			entry = &ruleEntry{ID: id, Protocol: r.Protocol, From: &r.From, To: &r.To}
			entries, byKey[key] = append(entries, entry), entry
		}
		switch {
		case r.GroupID != "":
			entry.Members = append(entry.Members, ruleMember{ID: r.GroupID, AccountID: accountID})
		case r.ServiceID != "":
			entry.Services = append(entry.Services, r.ServiceID)
		default:
			entry.Ranges = append(entry.Ranges, r.Range.String())
		}
	}
	return entries
}

type rulesRequest struct {
	common
	SecurityGroupID string
	Flow            string
	Rules           []ruleEntry

	IPProtocol                 Protocol
	FromPortRange, ToPortRange *int
	IPRange                    string
}

func (w *world) createRules(req rulesRequest) (object, *apiError) {
	return w.editRules(req, func(group *Group, list *[]Rule, r Rule) *apiError {
		if r.GroupID != "" {
			if err := w.checkGroups(group.NetID, []string{r.GroupID}); err != nil {
				return err
			}
		}
		if slices.Contains(*list, r) {
			return conflict(codeAssumedConflict)
		}
		if exceeds(len(group.Inbound)+len(group.Outbound)+1, w.Quotas.RulesPerGroup) {
			return overQuota()
		}
		*list = append(*list, r)
		return nil
	})
}

func (w *world) deleteRules(req rulesRequest) (object, *apiError) {
	return w.editRules(req, func(_ *Group, list *[]Rule, r Rule) *apiError {
		if i := slices.Index(*list, r); i >= 0 {
			*list = slices.Delete(*list, i, i+1)
		} else if w.Behavior.refuses(RepeatDeleteRule) {
			return notFound(codeAssumedNotFound)
		}
		return nil
	})
}

func (w *world) editRules(req rulesRequest, edit func(*Group, *[]Rule, Rule) *apiError) (object, *apiError) {
	group, err := get(w.Groups, "sg", req.SecurityGroupID)
	if err != nil {
		return nil, err
	}
	list := map[string]*[]Rule{"Inbound": &group.Inbound, "Outbound": &group.Outbound}[req.Flow]
	if list == nil {
		return nil, invalid("Flow must be Inbound or Outbound")
	}
	rules, err := req.rules()
	if err != nil {
		return nil, err
	}
	before := slices.Clone(*list)
	for _, r := range rules {
		if err := edit(group, list, r); err != nil {
			if !w.Behavior.PartialRuleWrites {
				*list = before
			}
			return nil, err
		}
	}
	return object{"SecurityGroup": w.renderGroup(group)}, nil
}

// rules flattens either form of a request to one rule per source.
func (req rulesRequest) rules() (rules []Rule, err *apiError) {
	entries := req.Rules
	flat := req.IPProtocol != "" || req.IPRange != "" || req.FromPortRange != nil || req.ToPortRange != nil
	if flat == (len(entries) > 0) {
		return nil, invalid("give either Rules or the parameters of one rule")
	}
	if flat {
		entries = []ruleEntry{
			{Protocol: req.IPProtocol, From: req.FromPortRange, To: req.ToPortRange, Ranges: []string{req.IPRange}},
		}
	}
	for _, entry := range entries {
		flattened, err := entry.rules()
		if err != nil {
			return nil, err
		}
		rules = append(rules, flattened...)
	}
	return rules, nil
}

func (e ruleEntry) rules() (rules []Rule, err *apiError) {
	base, err := e.ports()
	if err != nil {
		return nil, err
	}
	for _, text := range e.Ranges {
		r := base
		if r.Range, err = parseRange(text); err != nil {
			return nil, err
		}
		rules = append(rules, r)
	}
	for _, member := range e.Members {
		r := base
		r.GroupID = member.ID
		if err := checkID("sg", member.ID); err != nil {
			return nil, err
		}
		rules = append(rules, r)
	}
	for _, id := range e.Services {
		r := base
		r.ServiceID = id
		rules = append(rules, r)
	}
	if len(rules) == 0 {
		return nil, invalid("a rule has no source")
	}
	return rules, nil
}

// ports returns a rule with no source. A protocol that has no ports does not
// keep those that were sent with it.
func (e ruleEntry) ports() (Rule, *apiError) {
	r := Rule{Protocol: e.Protocol, From: -1, To: -1}
	if e.Protocol != TCP && e.Protocol != UDP && e.Protocol != ICMP {
		if n, err := strconv.Atoi(string(e.Protocol)); err != nil || !between(n, -1, 255) {
			return r, invalid("%q is not a protocol", e.Protocol)
		}
		return r, nil
	}
	if e.From == nil || e.To == nil {
		return r, invalid("a %s rule needs both ports", e.Protocol)
	}
	r.From, r.To = *e.From, *e.To
	if e.Protocol != ICMP && (r.From < 0 || !between(r.To, r.From, maxPort)) {
		return r, invalid("%d to %d is not a range of ports", r.From, r.To)
	}
	return r, nil
}
