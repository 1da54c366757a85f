package certs

import (
	"encoding/pem"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

func TestAChainIsPutInOrder(t *testing.T) {
	split := func(crt []byte) (leaf, issuer []byte) {
		blocks := pemBlocks(crt)
		return pem.EncodeToMemory(blocks[0]), pem.EncodeToMemory(blocks[1])
	}
	crt, key := testcerts.New(testcerts.Options{})
	leaf, issuer := split(crt)
	old, _ := testcerts.New(testcerts.Options{NotAfter: time.Now().Add(-time.Hour)})
	expired, _ := split(old)
	other, _ := testcerts.New(testcerts.Options{ECDSA: true})
	stranger, _ := split(other)
	root := testcerts.RootPEM()

	want, err := Parse(slices.Concat(leaf, issuer, root), key, time.Now())
	require.NoError(t, err)
	require.Equal(t, string(leaf), want.Body)
	require.Equal(t, string(issuer)+string(root), want.Chain)
	for name, certificates := range map[string][][]byte{
		"upside down":                     {root, issuer, leaf},
		"the root in the middle":          {leaf, root, issuer},
		"the leaf and its issuer twice":   {leaf, leaf, issuer, issuer, root},
		"another server's certificate":    {stranger, leaf, issuer, root},
		"an expired one for the same key": {expired, issuer, leaf, root},
	} {
		got, err := Parse(slices.Concat(certificates...), key, time.Now())
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}
