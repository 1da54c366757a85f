package cluster

import "slices"

// Digest stands for the cluster where its id does not fit. Ids that end in the same UID have the same one.
// It is a stored format.
func (c Identity) Digest() string { return digestOfID(c.ID()) }

// HasDigest is Is for the Digest of an id.
func (c Identity) HasDigest(digest string) bool {
	return slices.ContainsFunc(c.ids, func(id string) bool { return digestOfID(id) == digest })
}

func digestOfID(id string) string {
	if match := trailingUID.FindStringSubmatch(id); match != nil {
		return Digest(match[1])
	}
	return Digest(id)
}
