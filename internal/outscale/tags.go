package outscale

import (
	"context"
	"net/http"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// TagGroup sets tags on a security group.
func (c *Client) TagGroup(ctx context.Context, group cluster.GroupID, tags cluster.Tags) error {
	return c.TagGroups(ctx, []cluster.GroupID{group}, tags)
}

// TagGroups sets the same tags on several security groups in one call. One that is gone may fail the whole call.
func (c *Client) TagGroups(ctx context.Context, groups []cluster.GroupID, tags cluster.Tags) error {
	return c.tag(ctx, cluster.Strings(groups), tags)
}

// TagVM sets tags on a VM.
func (c *Client) TagVM(ctx context.Context, vm cluster.VMID, tags cluster.Tags) error {
	return c.tag(ctx, []string{string(vm)}, tags)
}

func (c *Client) tag(ctx context.Context, resources []string, tags cluster.Tags) error {
	req := osc.CreateTagsRequest{ResourceIds: resources, Tags: wireTags(tags)}
	return c.write(ctx, CreateTags, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.TagApi.CreateTags(ctx)
		return execute(call.CreateTagsRequest(req))
	})
}

// UntagGroup removes from a security group the tags that have exactly these values.
func (c *Client) UntagGroup(ctx context.Context, group cluster.GroupID, tags cluster.Tags) error {
	return c.untag(ctx, string(group), tags)
}

// UntagVM removes from a VM the tags that have exactly these values.
func (c *Client) UntagVM(ctx context.Context, vm cluster.VMID, tags cluster.Tags) error {
	return c.untag(ctx, string(vm), tags)
}

func (c *Client) untag(ctx context.Context, resource string, tags cluster.Tags) error {
	req := osc.DeleteTagsRequest{ResourceIds: []string{resource}, Tags: wireTags(tags)}
	return c.write(ctx, DeleteTags, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.TagApi.DeleteTags(ctx)
		return execute(call.DeleteTagsRequest(req))
	})
}

// TagLBU sets tags on an LBU.
func (c *Client) TagLBU(ctx context.Context, name cluster.LBUName, tags cluster.Tags) error {
	req := osc.CreateLoadBalancerTagsRequest{LoadBalancerNames: []string{string(name)}, Tags: wireTags(tags)}
	return c.write(ctx, CreateLoadBalancerTags, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.CreateLoadBalancerTags(ctx)
		return execute(call.CreateLoadBalancerTagsRequest(req))
	})
}

// UntagLBU removes tags from an LBU.
func (c *Client) UntagLBU(ctx context.Context, name cluster.LBUName, keys []string) error {
	req := osc.DeleteLoadBalancerTagsRequest{
		LoadBalancerNames: []string{string(name)},
		Tags: lists.Map(
			keys,
			func(key string) osc.ResourceLoadBalancerTag { return osc.ResourceLoadBalancerTag{Key: key} },
		),
	}
	return c.write(ctx, DeleteLoadBalancerTags, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.DeleteLoadBalancerTags(ctx)
		return execute(call.DeleteLoadBalancerTagsRequest(req))
	})
}
