package outscale

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

// originalProfilePath is where the chart of Outscale's CCM mounts the profile, whichever user the image runs as.
const originalProfilePath = "/root/.osc/config.json"

// profile is the settings of one account, in the layout of Outscale's profile file.
type profile struct {
	Default   bool   `json:"default"`
	AccessKey string `json:"access_key"`
	SecretKey string `json:"secret_key"`
	Region    string `json:"region"`
	// RegionName is the spelling of Outscale's Python tools.
	RegionName string `json:"region_name"`
	Protocol   string `json:"protocol"`
	Endpoints  struct {
		API string `json:"api"`
		LBU string `json:"lbu"`
	} `json:"endpoints"`
	ClientCert    string `json:"x509_client_cert"`
	ClientKey     string `json:"x509_client_key"`
	ClientCertB64 string `json:"x509_client_cert_b64"`
	ClientKeyB64  string `json:"x509_client_key_b64"`
	TLSSkipVerify bool   `json:"tls_skip_verify"`
}

func (p profile) keys() Credentials {
	return Credentials{AccessKey: p.AccessKey, SecretKey: p.SecretKey}
}

// loadProfile merges the settings field by field: the mounted Secret wins, then the environment, then the profile file.
func loadProfile(secretDir string) (profile, error) {
	p, err := readProfileFile(secretDir)
	if err != nil {
		return p, err
	}
	p.Region = cmp.Or(p.Region, p.RegionName)
	for name, field := range map[string]*string{
		"OSC_REGION":               &p.Region,
		"OSC_PROTOCOL":             &p.Protocol,
		"OSC_ENDPOINT_API":         &p.Endpoints.API,
		"OSC_ENDPOINT_LBU":         &p.Endpoints.LBU,
		"OSC_X509_CLIENT_CERT":     &p.ClientCert,
		"OSC_X509_CLIENT_KEY":      &p.ClientKey,
		"OSC_X509_CLIENT_CERT_B64": &p.ClientCertB64,
		"OSC_X509_CLIENT_KEY_B64":  &p.ClientKeyB64,
	} {
		*field = cmp.Or(env(name), strings.TrimSpace(*field))
	}
	if value := strings.ToLower(env("OSC_TLS_SKIP_VERIFY")); value != "" {
		p.TLSSkipVerify = value == "true" || value == "yes"
	}
	keys, err := chooseKeys(secretDir, p.keys())
	if err != nil {
		return p, err
	}
	if keys.malformed() {
		return p, errors.New("the access key or the secret key has a blank, a quote or a character outside ASCII; " +
			"give the key and nothing else")
	}
	p.AccessKey = keys.AccessKey
	p.SecretKey = keys.SecretKey
	return p, nil
}

// chooseKeys returns the keys of the first source that has any. It never mixes two sources, because a call with half
// of one pair and half of another counts towards a lock-out.
func chooseKeys(secretDir string, fromFile Credentials) (Credentials, error) {
	var fromSecret Credentials
	if secretDir != "" {
		var err error
		fromSecret, err = readSecretKeys(secretDir)
		if err != nil {
			return Credentials{}, err
		}
	}
	return cmp.Or(
		fromSecret,
		Credentials{AccessKey: env("OSC_ACCESS_KEY"), SecretKey: env("OSC_SECRET_KEY")},
		Credentials{AccessKey: strings.TrimSpace(fromFile.AccessKey), SecretKey: strings.TrimSpace(fromFile.SecretKey)},
		Credentials{AccessKey: env("AWS_ACCESS_KEY_ID"), SecretKey: env("AWS_SECRET_ACCESS_KEY")},
	), nil
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// readProfileFile returns the chosen profile. A missing file or profile is an error only if it was asked for by name.
func readProfileFile(secretDir string) (profile, error) {
	name := env("OSC_PROFILE")
	path := env("OSC_CONFIG_FILE")
	askedFor := path != "" || name != ""
	if path == "" {
		path = findProfileFile(secretDir)
	}
	if path == "" && name == "" {
		return profile{}, nil
	}
	if path == "" {
		return profile{}, fmt.Errorf("OSC_PROFILE is %q, but there is no ~/.osc/config.json; set OSC_CONFIG_FILE", name)
	}
	data, err := textfile.Read(path)
	if err != nil {
		if !askedFor && errors.Is(err, fs.ErrPermission) {
			return profile{}, nil
		}
		return profile{}, fmt.Errorf("profile file: %w", err)
	}
	p, err := parseProfiles(data, name)
	if err != nil {
		return profile{}, fmt.Errorf("profile file %s: %w", path, err)
	}
	return p, nil
}

func findProfileFile(secretDir string) string {
	var paths []string
	if secretDir != "" {
		paths = append(paths, filepath.Join(secretDir, "config.json"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".osc", "config.json"))
	}
	if env("KUBERNETES_SERVICE_HOST") != "" {
		paths = append(paths, originalProfilePath)
	}
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// parseProfiles never quotes the file in an error, since it holds the secret key.
func parseProfiles(data []byte, name string) (profile, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return profile{}, errors.New("it is empty")
	}
	var profiles map[string]profile
	if err := json.Unmarshal(data, &profiles); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := 1 + bytes.Count(data[:syntax.Offset], []byte("\n"))
			return profile{}, fmt.Errorf("line %d is not valid JSON", line)
		}
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
			return profile{}, fmt.Errorf("%s must be a %s", mismatch.Field, mismatch.Type.Kind())
		}
		return profile{}, errors.New(`it must be a JSON object keyed by profile name, ` +
			`such as {"default": {"access_key": ...}}`)
	}
	names := slices.Sorted(maps.Keys(profiles))
	if name != "" {
		p, ok := profiles[name]
		if !ok {
			return p, fmt.Errorf("OSC_PROFILE is %q, but its profiles are %q", name, names)
		}
		return p, nil
	}
	for _, name := range names {
		if profiles[name].Default {
			return profiles[name], nil
		}
	}
	return profiles["default"], nil
}
