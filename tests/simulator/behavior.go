package simulator

// Behavior picks an outcome for each thing that the real cloud is not known to
// do one way or the other. The product has to be right under all of them. Each
// zero value is the kindest outcome, except that groups filter all they can.
type Behavior struct {
	// StoppedBackend is what a stop or a reboot does to a backend.
	StoppedBackend StoppedBackend
	// TerminatedBackend is what termination does to a backend.
	TerminatedBackend TerminatedBackend
	// LinkStopped answers a request to link a VM that is not running.
	LinkStopped Outcome
	// DeleteDeleting answers a request to delete an LBU that is deleting.
	DeleteDeleting Outcome
	// RefusedRepeats fail when there is nothing left for them to do.
	RefusedRepeats Repeat
	// RouteTargets says how a route to a VM names it.
	RouteTargets RouteTargets
	// PageSize, if set, caps pages whatever size was asked for.
	PageSize int

	// BusyWhileProvisioning refuses changes to a new LBU with 6031.
	BusyWhileProvisioning bool
	// BusyWhileReloading refuses them for Timing.Reload after each change.
	BusyWhileReloading bool
	// LatePublicIP hides the public IP of an LBU that is provisioning.
	LatePublicIP bool
	// ELBHidesProvisioning makes such an LBU unknown to the ELB API.
	ELBHidesProvisioning bool
	// ELBThrottlesWith400 uses AWS's status for throttling instead of 503.
	ELBThrottlesWith400 bool

	// ProxyPolicyOnListeners reports backend policies under
	// ListenerDescriptions instead of BackendServerDescriptions.
	ProxyPolicyOnListeners bool
	// PolicyNeedsListener refuses a policy for a port that no listener uses.
	PolicyNeedsListener bool
	// PolicyOutlivesListener keeps a port's policy once no listener uses it.
	PolicyOutlivesListener bool

	// CertificateInUse is what comes of deleting a listener's certificate.
	CertificateInUse CertificateInUse
	// UnknownCertificateIsInvalid refuses an ORN that is gone, or too new, as a
	// bad parameter instead of as "not found".
	UnknownCertificateIsInvalid bool
	// CertificatePathsByPrefix makes the filter Paths match longer paths too.
	CertificatePathsByPrefix bool
	// PlainCertificatePaths refuses a path with anything but letters, digits,
	// "/" and "_", which is the one documented rule for a path in EIM.
	PlainCertificatePaths bool

	// UnmergedRules lists one entry per source, not per protocol and ports.
	UnmergedRules bool
	// PartialRuleWrites keeps the rules that came before a refused one.
	PartialRuleWrites bool

	// DeadRoutesBlackhole shows a route whose target is down as a blackhole.
	DeadRoutesBlackhole bool
	// DeadRoutesLoseVM omits the VmId of such a route.
	DeadRoutesLoseVM bool
	// RoutesInsideNetAccepted stores such a route, which has no effect.
	RoutesInsideNetAccepted bool

	// TerminatedVanishes drops a terminated VM from reads at once, not after
	// an hour.
	TerminatedVanishes bool
	// TerminatedLosesTags clears the tags of a terminated VM.
	TerminatedLosesTags bool
	// ReversedLists reverses the NICs, addresses and groups of a VM in reads.
	ReversedLists bool

	// HeldIPLooksFree shows no link on a public IP that an LBU holds.
	HeldIPLooksFree bool
	// LinkReplacesPublicIP silently unlinks the public IP that a private
	// address already has, instead of refusing a second one.
	LinkReplacesPublicIP bool
	// AutoAttachSteals lets a starting VM take the address in its
	// auto-attach tag from another VM.
	AutoAttachSteals bool

	// OneNICNeedsVMID refuses to link a public IP to the primary address of a
	// VM's only NIC, unless the request names the VM.
	OneNICNeedsVMID bool

	// EmptyLogPrefixRefused refuses an empty OsuBucketPrefix that clears none.
	EmptyLogPrefixRefused bool
	// OmittedLogPrefixKept keeps the prefix when an update gives none.
	OmittedLogPrefixKept bool
	// NewEnumValues gives VMs a BootMode that the API's description lacks.
	NewEnumValues bool
	// DryRunValidatesFirst refuses a malformed dry run before it looks at the
	// policy, instead of after.
	DryRunValidatesFirst bool

	// SameSubnet is the traffic inside a subnet that no group filters.
	SameSubnet SameSubnet
	// GroupsCoverPublicIPs makes a rule that names a group match its members'
	// public addresses too.
	GroupsCoverPublicIPs bool

	// LockoutCoversAllKeys makes failures with one key lock out every key.
	LockoutCoversAllKeys bool
}

// StoppedBackend is the fate of a backend whose VM stops or reboots.
type StoppedBackend int

// A stuck backend fails its checks until it is unlinked and linked again.
const (
	BackendKept StoppedBackend = iota
	BackendDropped
	BackendStuck
)

// TerminatedBackend is the fate of a backend whose VM is terminated.
type TerminatedBackend int

// A backend that lingers stays listed until it is unlinked. For an unremovable
// one that call answers "not found", and it stays as long as its VM is listed.
const (
	BackendRemoved TerminatedBackend = iota
	BackendLingers
	BackendUnremovable
)

// CertificateInUse is the fate of a request to delete a certificate in use.
type CertificateInUse int

// Unless the deletion is refused, the listener goes on naming the certificate.
const (
	DeletionRefused CertificateInUse = iota
	DeletionKeepsServing
	DeletionBreaksListener
)

// SameSubnet says what skips the security groups inside one subnet.
type SameSubnet int

// A Net that had the tag osc.fcu.enable_lan_security_groups before its subnets
// were made filters everything.
const (
	SubnetFiltered SameSubnet = iota
	SubnetOpenToVMs
	SubnetOpenToVMsAndLBUs
)

// Outcome is the class of an answer.
type Outcome int

// The classes that a client can tell apart.
const (
	Accepted Outcome = iota
	Conflict
	NotFound
)

// Repeat is a set of calls that may be made when their work is already done.
type Repeat uint

// Refused, a repeated creation is a conflict and a repeated removal is "not
// found". Either fails the whole batch.
const (
	RepeatCreateLoadBalancer Repeat = 1 << iota
	RepeatCreateListener
	RepeatDeleteListener
	RepeatLinkBackend
	RepeatUnlinkBackend
	RepeatDeleteTag
	RepeatDeleteRule
	RepeatLinkPublicIP
	RepeatCreateCookiePolicy
	RepeatDeleteCookiePolicy

	AllRepeats Repeat = 1<<iota - 1
)

// RouteTargets says which ids a route to a VM is read back with.
type RouteTargets int

// The ids, whichever of them the route was created with.
const (
	VMAndNIC RouteTargets = iota
	VMOnly
	NICOnly
)

func (b *Behavior) refuses(r Repeat) bool { return b.RefusedRepeats&r != 0 }

// DrawBehavior builds a Behavior from a source of choices, which returns a
// number in [0, n). Zero is the kindest choice, so a property test that
// shrinks its draws is left with the outcomes that matter to its failure.
func DrawBehavior(choose func(name string, n int) int) Behavior {
	flag := func(name string) bool { return choose(name, 2) == 1 }
	return Behavior{
		StoppedBackend:          StoppedBackend(choose("StoppedBackend", 3)),
		TerminatedBackend:       TerminatedBackend(choose("TerminatedBackend", 3)),
		LinkStopped:             Outcome(choose("LinkStopped", 3)),
		DeleteDeleting:          Outcome(choose("DeleteDeleting", 3)),
		RefusedRepeats:          Repeat(choose("RefusedRepeats", int(AllRepeats)+1)),
		RouteTargets:            RouteTargets(choose("RouteTargets", 3)),
		PageSize:                2 * choose("PageSize", 3),
		BusyWhileProvisioning:   flag("BusyWhileProvisioning"),
		BusyWhileReloading:      flag("BusyWhileReloading"),
		LatePublicIP:            flag("LatePublicIP"),
		ELBHidesProvisioning:    flag("ELBHidesProvisioning"),
		ELBThrottlesWith400:     flag("ELBThrottlesWith400"),
		ProxyPolicyOnListeners:  flag("ProxyPolicyOnListeners"),
		PolicyNeedsListener:     flag("PolicyNeedsListener"),
		PolicyOutlivesListener:  flag("PolicyOutlivesListener"),
		UnmergedRules:           flag("UnmergedRules"),
		PartialRuleWrites:       flag("PartialRuleWrites"),
		DeadRoutesBlackhole:     flag("DeadRoutesBlackhole"),
		DeadRoutesLoseVM:        flag("DeadRoutesLoseVM"),
		RoutesInsideNetAccepted: flag("RoutesInsideNetAccepted"),
		TerminatedVanishes:      flag("TerminatedVanishes"),
		TerminatedLosesTags:     flag("TerminatedLosesTags"),
		ReversedLists:           flag("ReversedLists"),
		HeldIPLooksFree:         flag("HeldIPLooksFree"),
		LinkReplacesPublicIP:    flag("LinkReplacesPublicIP"),
		AutoAttachSteals:        flag("AutoAttachSteals"),
		LockoutCoversAllKeys:    flag("LockoutCoversAllKeys"),

		CertificateInUse:            CertificateInUse(choose("CertificateInUse", 3)),
		UnknownCertificateIsInvalid: flag("UnknownCertificateIsInvalid"),
		CertificatePathsByPrefix:    flag("CertificatePathsByPrefix"),
		PlainCertificatePaths:       flag("PlainCertificatePaths"),
		OneNICNeedsVMID:             flag("OneNICNeedsVMID"),
		EmptyLogPrefixRefused:       flag("EmptyLogPrefixRefused"),
		OmittedLogPrefixKept:        flag("OmittedLogPrefixKept"),
		NewEnumValues:               flag("NewEnumValues"),
		DryRunValidatesFirst:        flag("DryRunValidatesFirst"),

		// For these two the zero value is the harshest, so it is drawn last.
		SameSubnet:           SubnetOpenToVMsAndLBUs - SameSubnet(choose("SameSubnet", 3)),
		GroupsCoverPublicIPs: !flag("GroupsMissPublicIPs"),
	}
}

// HarshBehavior returns the last outcome of every choice.
func HarshBehavior() Behavior {
	return DrawBehavior(func(_ string, n int) int { return n - 1 })
}
