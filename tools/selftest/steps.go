package main

import "context"

// A need is something without which a step cannot run: a flag, or what an earlier step gives.
type need int

const (
	// nothing is what a step gives if no other needs it.
	nothing need = iota
	anImage
	aBucket
	aNet
	theVMs
	// theGuests answer on both VMs.
	theGuests
	theProbe
	theSpareIP
	aPodRoute
	theService
	// traffic flows through the service's LBU.
	traffic
	// oneVM is left of the two.
	oneVM
)

// A step builds something, checks some assumptions, or both.
type step struct {
	title  string
	run    func(*session, context.Context) error
	needs  []need
	gives  need
	checks []*assumption
}

func checks(checked ...*assumption) []*assumption { return checked }

// steps are in the order in which they run. The calls that no official client sends come as early as they can,
// and what may break a resource comes after all else that needs it.
var steps = []step{
	{"Creating the scratch Net", (*session).createNet, nil, aNet, nil},
	{"Describing a group", (*session).checkDescription, []need{aNet}, nothing, checks(groupDescription)},
	{"Starting two VMs", (*session).createVMs, []need{anImage, aNet}, theVMs, nil},
	{
		"Creating an LBU",
		(*session).createProbe,
		[]need{aNet},
		theProbe,
		checks(linkWhileStarting, changeStarting, elbStarting, latePublicIP),
	},
	{"Calling the ELB API", (*session).checkELB, []need{theProbe}, nothing, checks(elbSignature, defaultAttributes)},
	{
		"Routing pod ranges",
		(*session).checkRoutes,
		[]need{theVMs},
		aPodRoute,
		checks(routeToNIC, routeTarget, routeInsideNet),
	},

	{
		"Writing rules",
		(*session).checkRules,
		[]need{aNet},
		nothing,
		checks(readLag, mergedRules, partialRules, repeatDeleteRule, manyRules),
	},
	{"Reading lists", (*session).checkReads, []need{aNet}, nothing, checks(manyIDs, pageLength, quotaNames)},
	{"Sending dry runs", (*session).checkDryRun, []need{aNet}, nothing, checks(dryRunOrder)},
	{"Repeating calls", (*session).checkRepeats, []need{theProbe}, nothing,
		checks(repeatLBU, changeReloading, repeatListener, repeatDeleteListener, manyTags, repeatDeleteTag)},
	{"Timing a reload", (*session).checkReload, []need{theProbe}, nothing, checks(reloadTime)},
	{
		"Linking a backend twice",
		(*session).checkBackendRepeats,
		[]need{theVMs, theProbe},
		nothing,
		checks(repeatLink, repeatUnlink),
	},
	{
		"Setting the PROXY policy",
		(*session).checkProxyPolicy,
		[]need{theProbe},
		nothing,
		checks(proxyNeedsListener, proxyPlace, proxyOutlives),
	},
	{
		"Setting an access log",
		(*session).checkAccessLog,
		[]need{aBucket, theProbe},
		nothing,
		checks(accessLogShared, emptyLogPrefix, omittedLogPrefix),
	},
	{
		"Setting a cookie policy",
		(*session).checkCookies,
		[]need{theProbe},
		nothing,
		checks(cookieReadBack, repeatCookie, repeatDeleteCookie),
	},
	{
		"Giving an LBU a public IP",
		(*session).checkHeldIP,
		[]need{theProbe},
		theSpareIP,
		checks(heldIPLink, heldIPRefused),
	},

	{"Applying the pipeline's plan", (*session).checkPlan, []need{aNet}, theService, checks(planApplies)},
	{"Waiting for the VMs to boot", (*session).awaitGuests, []need{theVMs}, theGuests, nil},
	{"Sending pod traffic", (*session).checkPodTraffic, []need{theGuests, aPodRoute}, nothing, checks(podForwarding)},
	{
		"Sending traffic through the LBU",
		(*session).checkTraffic,
		[]need{theGuests, theService},
		traffic,
		checks(lbuCarries, proxyV1, subnetRule),
	},
	{"Trying a backend that refuses", (*session).checkSecondBackend, []need{traffic}, nothing, checks(secondBackend)},
	{"Unlinking a backend that has connections", (*session).checkOpenConnections, []need{traffic}, nothing,
		checks(drainingKeeps, drainingEnds, unlinkNoDraining)},
	{
		"Restricting the sources",
		(*session).checkSources,
		[]need{traffic},
		nothing,
		checks(sourceRange, natHairpin, groupOfPublic),
	},
	{
		"Sending traffic within a subnet",
		(*session).checkSameSubnet,
		[]need{theGuests},
		nothing,
		checks(lanClient, lanBackend),
	},

	{
		"Moving public IPs",
		(*session).checkPublicIPs,
		[]need{theVMs, theSpareIP},
		nothing,
		checks(repeatLinkIP, secondIP, relinkPublicIP, linkByNIC),
	},
	{"Adding a private address", (*session).checkAddressOrder, []need{theVMs}, nothing, checks(addressOrder, vmValues)},
	{"Stopping and starting a VM", (*session).checkRestart, []need{traffic}, nothing,
		checks(stoppedRoute, linkStopped, autoAttach, stoppedBackend, relinkRestart)},
	{
		"Terminating a VM",
		(*session).checkTermination,
		[]need{traffic},
		oneVM,
		checks(terminatedVM, terminatedRoute, terminatedBackend),
	},

	{"Trying a hyphen in a certificate's path", (*session).checkPathWithHyphens, []need{theProbe}, nothing,
		checks(certificateHyphen)},
	{"Uploading a certificate", (*session).checkCertificates, []need{theProbe}, nothing,
		checks(certificateDelay, unknownCertificate, certificateRefusal, certificatePaths, certificateInUse)},
	{"Sending traffic over TLS", (*session).checkTLS, []need{traffic}, nothing, checks(tlsCarries, deletedCertificate)},
	{"Deleting an LBU twice", (*session).checkDeletion, []need{theProbe}, nothing, checks(deleteDeleting)},
	{
		"Applying the pipeline's deletion",
		(*session).checkPlannedDeletion,
		[]need{theService},
		nothing,
		checks(planDeletes),
	},
	{"Starting a VM beside the other", (*session).checkNeighbour, []need{oneVM}, nothing, checks(lanVMs)},
	{"Looking back at the ELB calls", (*session).checkThrottle, nil, nothing, checks(elbThrottle)},
}
