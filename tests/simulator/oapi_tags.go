package simulator

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxTagLength = 255
	// maxDeletedKeyLength holds for the tags of LBUs only.
	maxDeletedKeyLength = 128
)

type wireTag struct {
	Key   string
	Value *string
}

func renderTags(tags Tags) []wireTag {
	return each(slices.Sorted(maps.Keys(tags)), func(key string) wireTag { return wireTag{key, new(tags[key])} })
}

// withTags returns some tags with others written over them.
func (w *world) withTags(tags Tags, added []wireTag) (Tags, *apiError) {
	tags = cloneMap(tags)
	for _, tag := range added {
		if tag.Value == nil || !between(utf8.RuneCountInString(tag.Key), 1, maxTagLength) ||
			utf8.RuneCountInString(*tag.Value) > maxTagLength {
			return nil, invalid("tag %q needs a key and a value of at most %d characters", tag.Key, maxTagLength)
		}
		tags[tag.Key] = *tag.Value
	}
	if exceeds(len(tags), w.Quotas.TagsPerResource) {
		return nil, overQuota()
	}
	return tags, nil
}

// withoutTags removes a tag that is given with a value only if it has that one.
func (w *world) withoutTags(tags Tags, removed []wireTag) (Tags, *apiError) {
	tags = cloneMap(tags)
	for _, tag := range removed {
		value, present := tags[tag.Key]
		if !present && w.Behavior.refuses(RepeatDeleteTag) {
			return nil, notFound(codeAssumedNotFound)
		}
		if tag.Value == nil || *tag.Value == value {
			delete(tags, tag.Key)
		}
	}
	return tags, nil
}

type tagsRequest struct {
	common
	ResourceIDs []string
	Tags        []wireTag
}

type loadBalancerTagsRequest struct {
	common
	LoadBalancerNames []string
	Tags              []wireTag
}

func (w *world) createTags(req tagsRequest) (object, *apiError) {
	return nil, retag(req.ResourceIDs, req.Tags, w.resourceTags, w.withTags)
}

func (w *world) deleteTags(req tagsRequest) (object, *apiError) {
	return nil, retag(req.ResourceIDs, req.Tags, w.resourceTags, w.withoutTags)
}

func (w *world) createLoadBalancerTags(req loadBalancerTagsRequest) (object, *apiError) {
	return nil, retag(req.LoadBalancerNames, req.Tags, w.loadBalancerTags, w.withTags)
}

func (w *world) deleteLoadBalancerTags(req loadBalancerTagsRequest) (object, *apiError) {
	if slices.ContainsFunc(
		req.Tags,
		func(tag wireTag) bool { return utf8.RuneCountInString(tag.Key) > maxDeletedKeyLength },
	) {
		return nil, invalid("a key has more than %d characters", maxDeletedKeyLength)
	}
	return nil, retag(req.LoadBalancerNames, req.Tags, w.loadBalancerTags, w.withoutTags)
}

// retag changes the tags of all the resources or of none.
func retag(
	ids []string,
	tags []wireTag,
	locate func(string) (*Tags, *apiError),
	edit func(Tags, []wireTag) (Tags, *apiError),
) *apiError {
	if len(ids) == 0 || len(tags) == 0 {
		return invalid("give at least one resource and one tag")
	}
	edited := map[*Tags]Tags{}
	for _, id := range ids {
		target, err := locate(id)
		if err != nil {
			return err
		}
		if edited[target], err = edit(*target, tags); err != nil {
			return err
		}
	}
	for target, tags := range edited {
		*target = tags
	}
	return nil
}

func (w *world) loadBalancerTags(name string) (*Tags, *apiError) {
	lb, err := w.changeable(name)
	if err != nil {
		return nil, err
	}
	return &lb.Tags, nil
}

func (w *world) resourceTags(id string) (*Tags, *apiError) {
	prefix, _, _ := strings.Cut(id, "-")
	switch {
	case w.VMs[id] != nil:
		return &w.VMs[id].Tags, nil
	case w.Groups[id] != nil:
		return &w.Groups[id].Tags, nil
	case w.PublicIPs[id] != nil:
		return &w.PublicIPs[id].Tags, nil
	case w.Nets[id] != nil:
		return &w.Nets[id].Tags, nil
	case w.Subnets[id] != nil:
		return &w.Subnets[id].Tags, nil
	case w.RouteTables[id] != nil:
		return &w.RouteTables[id].Tags, nil
	case w.NATServices[id] != nil:
		return &w.NATServices[id].Tags, nil
	case w.InternetServices[id] != nil:
		return &w.InternetServices[id].Tags, nil
	case notFoundCodes[prefix] != "":
		return nil, notFound(notFoundCodes[prefix])
	}
	return nil, invalid("%q cannot be tagged", id)
}
