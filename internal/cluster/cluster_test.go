package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

const (
	uid      = "0f3c9a52-7d1e-4b68-9c40-2a5e8d71b3f6"
	otherUID = "aaaaaaaa-7d1e-4b68-9c40-2a5e8d71b3f6"
)

// providerIDs gives the VM that each provider id names, if any.
var providerIDs = map[string]VMID{
	"aws:///eu-west-2a/i-8d5b8257":           "i-8d5b8257",
	"aws://eu-west-2a/i-8d5b8257":            "i-8d5b8257",
	"aws:///i-8d5b8257":                      "i-8d5b8257",
	"osc:///cloudgouv-eu-west-1a/i-8d5b8257": "i-8d5b8257",
	"i-8d5b8257":                             "i-8d5b8257",
	"":                                       "",
	"aws:///eu-west-2a/":                     "",
	"aws:///eu-west-2a/vol-8d5b8257":         "",
	"aws:///eu-west-2a/i-8d5b8257\n":         "",
	"aws:///us-east-1a/i-0123456789abcdef0":  "",
	"gce://project/zone/i-8d5b8257":          "",
	"k3s://i-8d5b8257":                       "",
}

func TestOnlyOutscaleProviderIDsNameAVM(t *testing.T) {
	for providerID, want := range providerIDs {
		got, ok := ParseProviderID(providerID)
		assert.Equal(t, want, got, providerID)
		assert.Equal(t, want != "", ok, providerID)
	}
}

func FuzzProviderIDsGiveOnlyIDsThatTheAPITakes(f *testing.F) {
	for providerID := range providerIDs {
		f.Add(providerID)
	}
	f.Fuzz(func(t *testing.T, providerID string) {
		id, ok := ParseProviderID(providerID)
		if !ok {
			return
		}
		assert.Regexp(t, `^i-[0-9a-f]{8}$`, id)
		assert.True(t, strings.HasSuffix(providerID, string(id)))
		again, _ := ParseProviderID(ProviderID("eu-west-2a", id))
		assert.Equal(t, id, again)
	})
}

func TestIDsAreOneClusterOnlyByUIDOrBySetting(t *testing.T) {
	for _, tt := range []struct {
		identity Identity
		id       string
		want     bool
	}{
		{NewIdentity(uid), "prod-" + uid, true},
		{NewIdentity("prod-" + uid), uid, true},
		{NewIdentity("prod-" + uid), "net-" + uid, true},
		{NewIdentity("prod", "legacy"), "legacy", true},
		{NewIdentity("prod-" + uid), "prod-" + otherUID, false},
		{NewIdentity(uid), "f" + uid, false},
		{NewIdentity("prod"), "pre-prod", false},
		{NewIdentity("prod"), "Prod", false},
	} {
		tags := Tags{TagClusterPrefix + tt.id: "shared"}
		assert.Equal(t, tt.want, tt.identity.Owns(tags), "%s and %s", tt.identity.ID(), tt.id)
		assert.Equal(t, !tt.want, tt.identity.IsForeign(tags), "%s and %s", tt.identity.ID(), tt.id)
	}
}

func TestTheClusterIDComesFromTags(t *testing.T) {
	for want, tags := range map[string]Tags{
		"prod":   {TagClusterPrefix + "prod": "owned", "project": "billing"},
		uid:      {TagClusterPrefix + "a-" + uid: "owned", TagClusterPrefix + uid: "owned"},
		"legacy": {"project": "legacy"},
	} {
		identity, err := IdentityOf(tags, "project")
		require.NoError(t, err)
		assert.Equal(t, want, identity.ID())
	}
	_, err := IdentityOf(Tags{TagClusterPrefix: "owned", TagName: "vm"}, "project")
	require.ErrorIs(t, err, ErrUntagged)
	_, err = IdentityOf(Tags{TagClusterPrefix + "a": "", TagClusterPrefix + "b": ""}, "project")
	assert.EqualError(t, err, "tags of several clusters (a, b)")
}

// These strings are in users' clouds. A release that changes one no longer recognises what the last one made.
func TestStoredFormatsNeverChange(t *testing.T) {
	c := NewIdentity("my prod-" + uid)
	assert.Equal(t, []string{
		"aws:///eu-west-2a/i-8d5b8257",
		"k8s-elb-web",
		"osc-ccm uid=1234 cluster=my_prod-" + uid + " service=shop/web",
		"k8s-api-my_prod-" + uid,
		"k8s-pods-my_prod-" + uid,
		"osc-ccm cluster=my_prod-" + uid,
		"OscK8sService OscK8sNamespace OscK8sServiceID",
	}, []string{
		ProviderID("eu-west-2a", "i-8d5b8257"),
		ServiceGroupName("web"),
		c.ServiceGroupDescription("1234", "shop/web"),
		c.GroupName(APIGroup),
		c.GroupName(PodGroup),
		c.GroupDescription(),
		TagService + " " + TagNamespace + " " + TagServiceUID,
	})
	assert.Equal(t, Tags{"OscK8sClusterID/my prod-" + uid: "owned"}, c.Tags())
}

func TestAGroupIsRecognisedWithoutItsTags(t *testing.T) {
	long := types.NamespacedName{Namespace: strings.Repeat("n", 63), Name: strings.Repeat("s", 63)}
	stranger := NewIdentity("prod-" + otherUID)
	for _, tt := range [][2]Identity{
		{NewIdentity("équipe a"), NewIdentity("équipe a")},
		{NewIdentity(strings.Repeat("c", 63) + "-" + uid), NewIdentity(uid)},
	} {
		writer, reader := tt[0], tt[1]
		description := writer.ServiceGroupDescription(otherUID, long.String())
		assert.LessOrEqual(t, len(description), 255)
		service := GroupOwner(description, nil)
		assert.Equal(t, OwnerID(otherUID), service)
		assert.True(t, reader.MarkOf("k8s-elb-web", description, nil).Ours)
		assert.False(t, stranger.MarkOf("k8s-elb-web", description, stranger.Tags()).Ours)

		assert.True(t, reader.MarkOf(writer.GroupName(PodGroup), writer.GroupDescription(), nil).Ours)
		assert.False(t, reader.MarkOf(writer.GroupName(PodGroup), "made by hand", nil).Ours)
		assert.False(t, stranger.MarkOf(writer.GroupName(PodGroup), writer.GroupDescription(), nil).Ours)
	}
}
