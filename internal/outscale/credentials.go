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

// malformed reports whether a key has a blank, a quote or a character outside ASCII. Such a key is never sent, because
// the failure would count towards a lock-out of the account.
func (c Credentials) malformed() bool {
	return strings.ContainsFunc(c.AccessKey+c.SecretKey, func(r rune) bool {
		isVisibleASCII := r > ' ' && r <= '~'
		return !isVisibleASCII || r == '"' || r == '\''
	})
}

// redact removes the keys from the text of a reply.
func (c Credentials) redact(text string) string {
	return strings.NewReplacer(c.SecretKey, "[secret key]", c.AccessKey, "[access key]").Replace(text)
}

// readSecretKeys reads a mounted Secret. It returns no keys for one that holds a profile file instead.
// The Secret of Outscale's CCM v0 has the access key in key_id, and the secret key in access_key.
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
		return Credentials{}, fmt.Errorf("--credentials-dir: %s holds half a key pair; "+
			"it needs access_key and secret_key, or key_id and access_key", dir)
	}
	if keys.malformed() {
		return Credentials{}, fmt.Errorf("--credentials-dir: a key in %s is not a single word; "+
			"each file must hold the key and nothing else", dir)
	}
	return keys, nil
}

// keyReloader follows the files that hold the keys. It keeps the last good pair while they are unreadable.
type keyReloader struct {
	secretDir string

	mu     sync.Mutex
	keys   Credentials
	readAt time.Time
	// failing is true if the last read failed, so that a lasting failure is logged only once.
	failing bool
}

func (r *keyReloader) current() Credentials {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) < reloadInterval {
		return r.keys
	}
	r.readAt = time.Now()
	latest, err := r.read()
	if err != nil {
		if !r.failing {
			klog.Background().Error(err, "Cannot reload the credentials, keeping the current ones")
		}
		r.failing = true
		return r.keys
	}
	r.failing = false
	if latest != r.keys {
		klog.Background().Info("Loaded new credentials")
		r.keys = latest
	}
	return r.keys
}

func (r *keyReloader) read() (Credentials, error) {
	p, err := loadProfile(r.secretDir)
	if err != nil {
		return Credentials{}, err
	}
	if !p.keys().complete() {
		return Credentials{}, errors.New("the keys are missing")
	}
	return p.keys(), nil
}
