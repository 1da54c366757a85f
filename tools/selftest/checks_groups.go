package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// batch is the most items that osc-ccm puts in one call.
const batch = 100

func (s *session) checkDescription(ctx context.Context) error {
	description := s.identity.ServiceGroupDescription("description-check", "selftest/web")
	created, err := s.CreateGroup(ctx, s.net, "described", description)
	if err != nil {
		s.expectAccepted(groupDescription, err)
		return nil
	}
	group, err := s.readGroup(ctx, created.ID)
	if err == nil {
		s.judge(groupDescription, group.Description == description, "it was returned changed")
	}
	return err
}

// checkRules writes to a group that nothing carries.
func (s *session) checkRules(ctx context.Context) error {
	group, err := s.createGroup(ctx, "rules")
	if err != nil {
		return err
	}
	if _, err := s.readGroup(ctx, group); err != nil {
		return err
	}
	pair := []outscale.Rule{network.FromRange(1, s.frontPods()), network.FromRange(1, s.backPods())}
	if err := s.measureLag(ctx, group, pair[0]); err != nil {
		return err
	}
	if err := s.CreateRules(ctx, group, pair[1:]); err != nil {
		return err
	}
	fresh := network.FromRange(2, s.frontPods())
	mixedErr := s.CreateRules(ctx, group, []outscale.Rule{fresh, pair[0]})
	if err := s.settle(ctx); err != nil {
		return err
	}
	reply, err := s.readRawGroups(ctx, osc.FiltersSecurityGroup{SecurityGroupIds: &[]string{string(group)}})
	if err != nil {
		return err
	}
	entries := map[outscale.Port]int{}
	for _, g := range reply.GetSecurityGroups() {
		for _, entry := range g.GetInboundRules() {
			entries[outscale.Port(entry.GetFromPortRange())]++
		}
	}
	if entries[pair[0].From] == 0 {
		return obstacle("a read lost rules that an earlier one had shown")
	}
	s.observeEither(mergedRules, entries[pair[0].From] == 1)
	if s.isAnswer(partialRules, mixedErr) {
		s.observeEither(partialRules, entries[fresh.From] == 0)
	}

	if err := s.DeleteRules(ctx, group, pair[:1]); err != nil {
		return err
	}
	s.observeAnswer(repeatDeleteRule, s.DeleteRules(ctx, group, pair[:1]))

	var many []outscale.Rule
	for i := range outscale.Port(batch) {
		many = append(many, network.FromRange(1000+2*i, s.podRange()))
	}
	if err := s.CreateRules(ctx, group, many); outscale.ClassOf(err) == outscale.Quota {
		s.skip(manyRules, "the account's quota of rules is lower")
	} else {
		s.expectAccepted(manyRules, err)
	}
	return nil
}

// measureLag adds a rule and reads until it shows. Later checks wait accordingly before they trust a read.
func (s *session) measureLag(ctx context.Context, group cluster.GroupID, rule outscale.Rule) error {
	if err := s.CreateRules(ctx, group, []outscale.Rule{rule}); err != nil {
		return err
	}
	written, lastMiss := time.Now(), time.Duration(0)
	if err := s.await(ctx, "a new rule to show", func() (bool, error) {
		s.lag = time.Since(written)
		shown, err := s.hasRule(ctx, group, rule)
		if !shown {
			lastMiss = s.lag
		}
		return shown, err
	}); err != nil {
		return err
	}
	s.judge(readLag, lastMiss < longestLag, "")
	s.addDetail(readLag, fmt.Sprintf("a rule showed after %s", s.lag.Round(time.Second)))
	return nil
}

// readRawGroups asks for one page of the largest size.
func (s *session) readRawGroups(
	ctx context.Context,
	filters osc.FiltersSecurityGroup,
) (osc.ReadSecurityGroupsResponse, error) {
	return call(
		ctx,
		s.account,
		s.sdk.SecurityGroupApi.ReadSecurityGroups,
		osc.ApiReadSecurityGroupsRequest.ReadSecurityGroupsRequest,
		osc.ReadSecurityGroupsRequest{Filters: &filters, ResultsPerPage: new(int32(1000))},
	)
}

func (s *session) checkReads(ctx context.Context) error {
	ids := make([]cluster.VMID, batch)
	for i := range ids {
		ids[i] = cluster.VMID(fmt.Sprintf("i-%08x", i+1))
	}
	s.expectAccepted(manyIDs, errorOf(s.ReadVMsByID(ctx, ids)))

	page, err := s.readRawGroups(ctx, osc.FiltersSecurityGroup{NetIds: &[]string{string(s.net)}})
	if err != nil {
		return err
	}
	s.observeEither(pageLength, page.GetNextPageToken() == "")
	s.addDetail(pageLength, fmt.Sprintf("the first page had %d groups", len(page.GetSecurityGroups())))

	quotas, err := s.ReadQuotas(ctx)
	if err != nil {
		return err
	}
	s.judge(
		quotaNames,
		slices.ContainsFunc(quotas, func(q outscale.QuotaUsage) bool { return q.Name == outscale.QuotaLBUs }),
		"",
	)
	// The client returns only the names that it knows, so none of this is the cloud's text.
	limits := lists.Map(
		quotas,
		func(q outscale.QuotaUsage) string { return string(q.Name) + "=" + strconv.Itoa(q.Max) },
	)
	s.addDetail(quotaNames, strings.Join(lists.Without(limits, nil), " "))
	return nil
}

// checkDryRun needs an action that the key lacks. The self-test's policy leaves out UnlinkPublicIp, and the request
// names a link that does not exist.
func (s *session) checkDryRun(ctx context.Context) error {
	dryRun := func(link *string) error {
		return errorOf(
			call(ctx, s.account, s.sdk.PublicIpApi.UnlinkPublicIp, osc.ApiUnlinkPublicIpRequest.UnlinkPublicIpRequest,
				osc.UnlinkPublicIpRequest{DryRun: new(true), LinkPublicIpId: link}),
		)
	}
	switch err := dryRun(new("eipassoc-00000000")); {
	case err == nil || outscale.ClassOf(err) == outscale.NotFound:
		s.skip(dryRunOrder, "it needs a key that lacks UnlinkPublicIp, as one under deploy/eim/selftest.json does")
		return nil
	case outscale.ClassOf(err) != outscale.Denied:
		return err
	}
	// Refusals in a row could count towards a lock-out, so a good call comes between the two.
	if _, err := s.ReadSubnets(ctx, s.net); err != nil {
		return err
	}
	err := dryRun(nil)
	if denied := outscale.ClassOf(err) == outscale.Denied; denied || s.isAnswer(dryRunOrder, err) {
		s.observeEither(dryRunOrder, denied)
	}
	return nil
}
