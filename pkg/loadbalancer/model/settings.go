package model

import (
	"maps"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Settings is a set of the things that a user can ask for.
type Settings uint

// The settings.
const (
	// Instances covers the number of LBUs and their names. While it is frozen, no LBU is made, moved or deleted.
	Instances Settings = 1 << iota
	// Type and Place are what only a new LBU can change. Place is the subnet or the subregion.
	Type
	Place
	PublicIPs
	Groups
	Tags
	Listeners
	Proxy
	Sources
	// HealthCheck is what is checked, and CheckTiming how often.
	HealthCheck
	CheckTiming
	Cookies
	// Status is the form of the addresses in the Service's status.
	Status
	Attributes
	AccessLog
	NodeRules
	BackendSet
	DeletionPolicy
	// Retirement is how long an LBU retires. While it is frozen, none is deleted or retained.
	Retirement
	// Setup is all that a new LBU needs.
	Setup

	AllSettings Settings = 1<<iota - 1
	// PortSettings are those that each port has for itself.
	PortSettings = Listeners | Proxy | Sources | Cookies
)

// Has reports whether the set has any of the others.
func (s Settings) Has(others Settings) bool { return s&others != 0 }

// Item is the smallest part of a desired state that can be edited, such as one listener or one rule.
type Item struct {
	Setting Settings
	ID      string
}

// anyID stands for whichever item of a setting.
const anyID = "*"

// Items that are not one of several.
var (
	// OwnGroupItem is the security group that osc-ccm makes for the owner.
	OwnGroupItem = Item{Groups, "own"}
	// NodeRuleSourceItem is what the rules on the nodes admit: the LBUs, with their groups.
	NodeRuleSourceItem = Item{NodeRules, "source"}
	// AnySourceItem is in every set that has an item of the sources.
	AnySourceItem = Item{Sources, anyID}
	// AnyNodeRuleItem is the same for the rules on the nodes.
	AnyNodeRuleItem = Item{NodeRules, anyID}
)

// PortItem is a setting of one port.
func PortItem(setting Settings, port outscale.Port) Item {
	return Item{setting, strconv.Itoa(int(port))}
}

// InstanceItem is a setting of the LBU at one position.
func InstanceItem(setting Settings, index int) Item { return Item{setting, strconv.Itoa(index)} }

// GroupItem is the attachment of one of the user's security groups.
func GroupItem(id cluster.GroupID) Item { return Item{Groups, string(id)} }

// SourceItem is one rule that admits clients.
func SourceItem(rule outscale.Rule) Item { return Item{Sources, rule.String()} }

// BackendItem is the link of one VM.
func BackendItem(id cluster.VMID) Item { return Item{BackendSet, string(id)} }

// SetupItem is the setup of one new LBU.
func SetupItem(name cluster.LBUName) Item { return Item{Setup, string(name)} }

// Items is a set of items. The zero value is empty.
type Items struct {
	// whole has the settings of which every item is in the set.
	whole Settings
	// single has the items that were added one by one, and singleSettings their settings.
	single         sets.Set[Item]
	singleSettings Settings
}

// Add adds single items.
func (s *Items) Add(items ...Item) {
	if s.single == nil && len(items) > 0 {
		s.single = sets.New[Item]()
	}
	for _, item := range items {
		s.single.Insert(item)
		s.singleSettings |= item.Setting
	}
}

// AddAll adds every item of some settings.
func (s *Items) AddAll(settings Settings) { s.whole |= settings }

// Has reports whether an item is in the set.
func (s Items) Has(item Item) bool {
	if item.ID == anyID {
		return s.Settings().Has(item.Setting)
	}
	return s.whole.Has(item.Setting) || s.single.Has(item)
}

// HasSingle reports whether an item was added on its own, and not with its whole setting.
func (s Items) HasSingle(item Item) bool { return s.single.Has(item) }

// WholeSettings returns the settings of which every item is in the set.
func (s Items) WholeSettings() Settings { return s.whole }

// Settings returns the settings that have an item in the set.
func (s Items) Settings() Settings { return s.whole | s.singleSettings }

// SingleSettings returns the settings of the items that were added one by one.
func (s Items) SingleSettings() Settings { return s.singleSettings }

// Clone returns a copy that can be changed.
func (s Items) Clone() Items {
	s.single = maps.Clone(s.single)
	return s
}

// Union returns the items that are in either set.
func (s Items) Union(other Items) Items {
	either := s.Clone()
	either.AddAll(other.whole)
	either.Add(other.single.UnsortedList()...)
	return either
}

// Intersection returns the items that are in both sets.
func (s Items) Intersection(other Items) Items {
	both := Items{whole: s.whole & other.whole}
	for item := range s.single {
		if other.Has(item) {
			both.Add(item)
		}
	}
	for item := range other.single {
		if s.Has(item) {
			both.Add(item)
		}
	}
	return both
}
