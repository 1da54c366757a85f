package outscale

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

const profiles = `{
  "default": {"access_key": "FILEAK", "secret_key": "FILESK", "region": "us-east-2"},
  "other": {"access_key": "OTHERAK", "secret_key": "OTHERSK", "region_name": "us-west-1",
    "protocol": "http", "endpoints": {"api": "api.test", "lbu": "lbu.test/"}}
}
`

type pairs = map[string]string

// settings are all the sources of a Config. Paths of files are relative to the home folder, and
// secret/ is the mounted Secret.
type settings struct {
	env, files pairs
	zone       cluster.Zone
}

func (s settings) load(t *testing.T) (Config, error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(
			entry,
			"=",
		); strings.HasPrefix(name, "OSC_") || strings.HasPrefix(name, "AWS_") ||
			name == "KUBERNETES_SERVICE_HOST" {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Chdir(home)
	require.NoError(t, os.Mkdir("secret", 0o700))
	for name, value := range s.env {
		t.Setenv(name, value)
	}
	writeFiles(t, s.files)
	return LoadConfig(t.Context(), "secret", func(context.Context) (cluster.Zone, error) {
		if s.zone == "" {
			return "", errors.New("no metadata")
		}
		return s.zone, nil
	})
}

func writeFiles(t *testing.T, files pairs) {
	for path, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
}

func summary(cfg Config) string {
	return strings.Join([]string{cfg.Credentials().AccessKey, cfg.Credentials().SecretKey, cfg.Region}, " ")
}

func TestTheSecretBeatsVariablesWhichBeatTheProfile(t *testing.T) {
	file := pairs{".osc/config.json": profiles}
	keys := pairs{"OSC_ACCESS_KEY": " ENVAK", "OSC_SECRET_KEY": "ENVSK\n"}
	for name, tt := range map[string]struct {
		settings
		want string
	}{
		"region from the zone":     {settings{keys, nil, "eu-west-2a"}, "ENVAK ENVSK eu-west-2"},
		"profile beats the zone":   {settings{nil, file, "eu-west-2a"}, "FILEAK FILESK us-east-2"},
		"variables field by field": {settings{pairs{"OSC_REGION": "EU-West-2"}, file, ""}, "FILEAK FILESK eu-west-2"},
		"named profile and file":   {settings{pairs{"OSC_PROFILE": "other", "OSC_CONFIG_FILE": "f"}, pairs{"f": profiles}, ""}, "OTHERAK OTHERSK us-west-1"},
		"profile marked default":   {settings{nil, pairs{".osc/config.json": strings.Replace(profiles, `"protocol"`, `"default": true, "protocol"`, 1)}, ""}, "OTHERAK OTHERSK us-west-1"},
		"v0's variables":           {settings{pairs{"AWS_ACCESS_KEY_ID": "AK", "AWS_SECRET_ACCESS_KEY": "SK", "AWS_DEFAULT_REGION": "us-east-1"}, nil, "eu-west-2a"}, "AK SK eu-west-2"},
		"v1's Secret":              {settings{keys, pairs{"secret/access_key": "AK", "secret/secret_key": "SK"}, "eu-west-2a"}, "AK SK eu-west-2"},
		"v0's Secret":              {settings{keys, pairs{"secret/key_id": "AK", "secret/access_key": "SK"}, "eu-west-2a"}, "AK SK eu-west-2"},
		"a key_id left behind":     {settings{nil, pairs{"secret/key_id": "OLD", "secret/access_key": "AK", "secret/secret_key": "SK"}, "eu-west-2a"}, "AK SK eu-west-2"},
		"keys from variables":      {settings{keys, file, ""}, "ENVAK ENVSK us-east-2"},
		"profile in the Secret":    {settings{nil, pairs{"secret/config.json": profiles}, ""}, "FILEAK FILESK us-east-2"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := tt.load(t)
			require.NoError(t, err)
			assert.Equal(t, tt.want, summary(cfg))
		})
	}
}

func TestEndpointsAreCompleted(t *testing.T) {
	for want, env := range map[string]pairs{
		"https://api.us-east-2.outscale.com/api/v1 https://lbu.us-east-2.outscale.com": nil,
		"http://api.test/api/v1 http://lbu.test":                                       {"OSC_PROFILE": "other"},
		"https://gateway.test:8443/osc http://lbu.test":                                {"OSC_PROFILE": "other", "OSC_ENDPOINT_API": "https://gateway.test:8443/osc/"},
	} {
		cfg, err := settings{env: env, files: pairs{".osc/config.json": profiles}}.load(t)
		require.NoError(t, err)
		assert.Equal(t, want, cfg.APIEndpoint+" "+cfg.LBUEndpoint)
	}
}

func TestBadSettingsGetOneLineThatNamesThemAndNoSecret(t *testing.T) {
	profile := func(text string) settings { return settings{files: pairs{".osc/config.json": text}} }
	variable := func(name, value string) settings {
		return settings{env: pairs{name: value}, files: pairs{".osc/config.json": profiles}}
	}
	for want, bad := range map[string]settings{
		"missing settings: OSC_ACCESS_KEY, OSC_SECRET_KEY (or --credentials-dir, or a profile file), OSC_REGION (no metadata)": {},

		"missing settings: OSC_REGION":         {env: pairs{"OSC_ACCESS_KEY": "AK", "OSC_SECRET_KEY": "FILESK"}},
		"there is no ~/.osc/config.json":       {env: pairs{"OSC_PROFILE": "prod"}},
		"OSC_SECRET_KEY (the other key is in":  variable("OSC_ACCESS_KEY", "ENVAK"),
		"half a key pair":                      {files: pairs{"secret/access_key": "FILESK"}},
		"not a single word":                    {files: pairs{"secret/access_key": "AK", "secret/secret_key": "secret_key: FILESK"}},
		`"eu-west-2a" is not a region`:         variable("OSC_REGION", "eu-west-2a"),
		"OSC_ENDPOINT_LBU is not an http":      variable("OSC_ENDPOINT_LBU", "ftp://lbu.test"),
		`its profiles are ["default" "other"]`: variable("OSC_PROFILE", "prod"),
		"open nowhere":                         variable("OSC_CONFIG_FILE", "nowhere"),
		"must give a certificate and its key":  variable("OSC_X509_CLIENT_KEY_B64", "FILESKAA"),
		"has a blank, a quote":                 variable("OSC_SECRET_KEY", `"FILESK"`),
		"line 3 is not valid JSON":             profile("\n{\"default\":\n{\"secret_key\": FILESK}}"),
		"config.json: it is empty":             profile("\n"),
		"secret_key must be a string":          profile(`{"default": {"secret_key": ["FILESK"]}}`),
		"a JSON object keyed by profile name":  profile(`{"secret_key": "FILESK"}`),
	} {
		t.Run(want, func(t *testing.T) {
			_, err := bad.load(t)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "FILESK")
			assert.NotContains(t, err.Error(), "\n")
		})
	}
}

func TestFilesMeanTheSameHoweverTheyWereSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			require.NoError(t, err)
			return encoded
		}
	}
	for name, save := range map[string]func(string) string{
		"BOM":      func(text string) string { return "\ufeff" + text },
		"CRLF":     func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"blanks":   func(text string) string { return "\n " + text + "\t\n" },
		"UTF-16LE": utf16(unicode.LittleEndian),
		"UTF-16BE": utf16(unicode.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := settings{files: pairs{
				".osc/config.json": save(profiles), "secret/access_key": save("AK\n"), "secret/secret_key": save("SK"),
			}}.load(t)
			require.NoError(t, err)
			assert.Equal(t, "AK SK us-east-2", summary(cfg))
		})
	}
}

func TestKeysFollowTheirFilesAndOutliveABrokenUpdate(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		cfg, err := settings{
			zone:  "eu-west-2a",
			files: pairs{"secret/access_key": "AK1", "secret/secret_key": "SK1"},
		}.load(
			t,
		)
		require.NoError(t, err)
		// The kubelet writes a new folder and points ..data at it.
		mount := func(files pairs) string {
			folder := t.TempDir()
			for name, text := range files {
				writeFiles(t, pairs{filepath.Join(folder, name): text})
			}
			require.NoError(t, os.Symlink(folder, "secret/..next"))
			require.NoError(t, os.Rename("secret/..next", "secret/..data"))
			time.Sleep(reloadInterval)
			return summary(cfg)
		}
		assert.Equal(t, "AK2 SK2 eu-west-2", mount(pairs{"key_id": "AK2", "access_key": "SK2"}))
		assert.Equal(t, "AK2 SK2 eu-west-2", mount(pairs{"access_key": "AK3"}))
		assert.Equal(t, "AK2 SK2 eu-west-2", mount(nil))
		assert.Equal(t, "AK4 SK4 eu-west-2", mount(pairs{"access_key": "AK4", "secret_key": "SK4"}))
	})
}

func FuzzProfileErrorsNeverQuoteAValue(f *testing.F) {
	for _, seed := range []string{profiles, "", "null", "[]", `{"default":null}`, `{"a":{"default":"yes"}}`, `{"default":{"endpoints":[]}}`, "{\x00"} {
		f.Add(seed, "")
		f.Add(seed, "other")
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		const secret = "S3CR3TVALUE"
		if strings.Contains(text+name, secret) {
			return
		}
		text = strings.Replace(text, "{", `{"planted":{"secret_key":"`+secret+`"},`, 1)
		if _, err := parseProfiles([]byte(text), name); err != nil {
			assert.NotContains(t, err.Error(), secret)
			assert.NotContains(t, err.Error(), "\n")
		}
	})
}
