package outscale

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const cloudConfig = `[Global]
Zone = eu-west-2a
KubernetesClusterID = Prod
VPC = vpc-0a1b2c3d
ElbSecurityGroup = sg-0a1b2c3d
DisableSecurityGroupIngress = true
RouteTableID = rtb-0a1b2c3d

[ServiceOverride "1"]
Service = ec2
Region = us-east-2
`

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "cloud.conf")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestACloudConfigMeansTheSameHoweverItWasTyped(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cloudConfig)
	require.NoError(t, err)
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cloudConfig) }
	want := CloudConfig{
		Zone:        "eu-west-2a",
		ClusterID:   "Prod",
		Net:         "vpc-0a1b2c3d",
		SharedGroup: "sg-0a1b2c3d",
		NoNodeRules: true,
	}
	for name, text := range map[string]string{
		"clean":            cloudConfig,
		"BOM and CRLF":     "\ufeff" + edit("\n", "\r\n"),
		"CR alone":         edit("\n", "\r"),
		"UTF-16":           utf16,
		"letter case":      edit("Global", "GLOBAL", "Zone = eu-west-2a", "zone=EU-WEST-2A", "true", "Yes"),
		"quotes, comments": edit("Prod", `"Prod" ; the id`, "VPC", "# a note\n\tVPC"),
		"no section":       edit("[Global]", ""),
		"misspelt section": edit("Global", " Globals "),
		"bare switch":      edit(" = true", ""),
		"legacy key":       edit("ClusterID", "ClusterTag"),
	} {
		got, err := readCloudConfig(saved(t, text))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

var badCloudConfigs = map[string]string{
	"Zone = eu-west-2":                                  `Zone: "eu-west-2" is not a subregion`,
	"ElbSecurityGroup = default":                        `ElbSecurityGroup: "default" is not the id of a security group`,
	"VPC = vpc-1":                                       `VPC: "vpc-1" is not the id of a Net`,
	"DisableSecurityGroupIngress = maybe":               "neither true nor false",
	"KubernetesClusterID":                               "need a value",
	"KubernetesClusterID = a\nKubernetesClusterTag = b": "disagree",
	"[Global": "not an INI file",
}

func TestABadCloudConfigIsNamed(t *testing.T) {
	for text, want := range badCloudConfigs {
		_, err := readCloudConfig(saved(t, text))
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "cloud.conf")
	}
}

func TestUnknownKeysAreNamedButStrayLinesAreNot(t *testing.T) {
	config, err := parseCloudConfig([]byte("[Global]\nZome = a\nA1B2C3SECRET\n"))
	require.NoError(t, err)
	assert.Equal(t, []string{"zome", "(a line that is not key = value)"}, config.unknown)
}

func FuzzCloudConfigsGiveOnlyWellFormedIDs(f *testing.F) {
	for text := range badCloudConfigs {
		f.Add(text)
	}
	for _, text := range []string{cloudConfig, "", "=", "[]", "zone=%(zone)s", "vpc=`", "zone=\"\"\"\n", "zone=a\\"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := parseCloudConfig([]byte(text))
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		assert.Regexp(t, `^(vpc-\w{8})? (sg-\w{8})?$`, string(config.Net)+" "+string(config.SharedGroup))
	})
}
