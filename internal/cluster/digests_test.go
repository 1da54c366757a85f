package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheDigestOfAClusterIsKnownUnderEachOfItsIDs(t *testing.T) {
	assert.Equal(t, "e55459d2b187", NewIdentity("prod").Digest(), "it is a stored format")
	assert.True(t, NewIdentity(uid).HasDigest(NewIdentity("prod-"+uid).Digest()))
	assert.True(t, NewIdentity("prod", "legacy").HasDigest(NewIdentity("legacy").Digest()))
	assert.False(t, NewIdentity("prod-"+uid).HasDigest(NewIdentity("prod-"+otherUID).Digest()))
}
