package outscale

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

// reloadInterval is the most that a rotation of the keys goes unnoticed.
const reloadInterval = time.Second

// Credentials are an access key and its secret.
type Credentials struct {
	AccessKey string
	SecretKey string
}

// String keeps the keys out of anything that formats them.
func (Credentials) String() string { return "[credentials]" }

func (c Credentials) complete() bool { return c.AccessKey != "" && c.SecretKey != "" }

// malformed reports whether a key has a blank, a quote or a character outside ASCII. Sending it would count towards a lockout.
func (c Credentials) malformed() bool {
	return strings.ContainsFunc(c.AccessKey+c.SecretKey, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' })
}

// redact removes the keys from a server's words.
func (c Credentials) redact(text string) string {
	return strings.NewReplacer(c.SecretKey, "[secret key]", c.AccessKey, "[access key]").Replace(text)
}

// readSecretKeys reads a mounted Secret. It returns no keys for one that holds a profile file instead.
// In v0's layout, which has key_id and no secret_key, access_key is the secret key.
func readSecretKeys(dir string) (Credentials, error) {
	// The kubelet swaps this link to update all files at once. Following it once keeps a pair together.
	if current, err := filepath.EvalSymlinks(filepath.Join(dir, "..data")); err == nil {
		dir = current
	}
	if _, err := os.Stat(dir); err != nil {
		return Credentials{}, fmt.Errorf("--credentials-dir: %w", err)
	}
	values := map[string]string{}
	for _, name := range []string{"key_id", "access_key", "secret_key"} {
		data, err := textfile.Read(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Credentials{}, fmt.Errorf("--credentials-dir: %w", err)
		}
		values[name] = strings.TrimSpace(string(data))
	}
	keys := Credentials{AccessKey: values["access_key"], SecretKey: values["secret_key"]}
	if values["key_id"] != "" && keys.SecretKey == "" {
		keys = Credentials{AccessKey: values["key_id"], SecretKey: values["access_key"]}
	}
	if keys != (Credentials{}) && !keys.complete() {
		return Credentials{}, fmt.Errorf("--credentials-dir: %s holds half a key pair; it needs access_key and secret_key, or key_id and access_key", dir)
	}
	if keys.malformed() {
		return Credentials{}, fmt.Errorf("--credentials-dir: a key in %s is not a single word; each file must hold the key and nothing else", dir)
	}
	return keys, nil
}

// reloading returns a source of keys that follows their files, and keeps the last good pair while those are unreadable.
func reloading(secretDir string, keys Credentials) func() Credentials {
	var mu sync.Mutex
	readAt, failing := time.Now(), false
	return func() Credentials {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(readAt) < reloadInterval {
			return keys
		}
		readAt = time.Now()
		p, err := loadProfile(secretDir)
		latest := Credentials{AccessKey: p.AccessKey, SecretKey: p.SecretKey}
		if err == nil && !latest.complete() {
			err = errors.New("the keys are missing")
		}
		if err != nil && !failing {
			klog.Background().Error(err, "Cannot reload the credentials, keeping the current ones")
		}
		if failing = err != nil; !failing && latest != keys {
			klog.Background().Info("Loaded new credentials")
			keys = latest
		}
		return keys
	}
}
