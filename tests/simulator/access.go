package simulator

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

const (
	accountID = "123456789012"

	failuresPerLockout = 4
	longestLockout     = 10 * time.Minute
)

// Credentials are a key pair.
type Credentials struct {
	AccessKey, SecretKey string
}

type access struct {
	current    Credentials
	generation int
	// valid has the secret of each key of the main account.
	valid map[string]string
	// allowed is the EIM policy. Nil allows everything.
	allowed  []string
	failures map[string]authFailures
	lockouts int
}

type authFailures struct {
	count       int
	lockedUntil time.Time
}

func newAccess() access {
	a := access{valid: map[string]string{}, failures: map[string]authFailures{}}
	a.issue()
	return a
}

func (a *access) issue() Credentials {
	a.generation++
	a.current = Credentials{
		AccessKey: fmt.Sprintf("SIMULATEDACCESS%05d", a.generation),
		SecretKey: fmt.Sprintf("SIMULATEDSECRETTHATOPENSNOTHING%09d", a.generation),
	}
	a.valid[a.current.AccessKey] = a.current.SecretKey
	return a.current
}

// Credentials returns the newest key pair of the account.
func (c *Cloud) Credentials() Credentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.access.current
}

// StrangerCredentials returns a valid key pair of a second account, which sees
// nothing of the first.
func StrangerCredentials() Credentials {
	return Credentials{AccessKey: "SIMULATEDSTRANGER001", SecretKey: "SIMULATEDSECRETOFSOMEBODYELSE00000000001"}
}

// AddKey issues a new key pair. Older ones work until they are revoked.
func (c *Cloud) AddKey() Credentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.access.issue()
}

// RevokeKey makes an access key unknown.
func (c *Cloud) RevokeKey(accessKey string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.access.valid, accessKey)
}

// RotateKey revokes every key pair and issues a new one.
func (c *Cloud) RotateKey() Credentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.access.valid)
	return c.access.issue()
}

// AllowOnly sets an EIM policy: any other action, on either API, is refused.
func (c *Cloud) AllowOnly(actions ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.access.allowed = append([]string{}, actions...)
}

// AllowAll removes the EIM policy.
func (c *Cloud) AllowAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.access.allowed = nil
}

// Lockouts returns how often repeated failures have blocked authentication.
func (c *Cloud) Lockouts() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.access.lockouts
}

func (a *access) permits(action string) bool {
	return a.allowed == nil || slices.Contains(a.allowed, action)
}

// authenticate checks a signature and keeps count of failures.
func (a *access) authenticate(api API, sig signature, now time.Time, opts *Options) *apiError {
	scope := sig.accessKey
	if opts.Behavior.LockoutCoversAllKeys {
		scope = ""
	}
	failures := a.failures[scope]

	refusal := a.verify(api, sig, now)
	if api == ELB && opts.ELBKnowsNoKey {
		refusal = elbError(http.StatusForbidden, "InvalidClientTokenId")
	}
	if refusal == nil {
		if now.Before(failures.lockedUntil) {
			return byAPI(
				api,
				&apiError{http.StatusUnauthorized, "13", "AccessDenied", ""},
				http.StatusForbidden,
				"AuthFailure",
			)
		}
		delete(a.failures, scope)
		return nil
	}
	if failures.count++; failures.count%failuresPerLockout == 0 {
		failures.lockedUntil = now.Add(
			min(time.Duration(failures.count/failuresPerLockout)*time.Minute, longestLockout),
		)
		a.lockouts++
	}
	a.failures[scope] = failures
	return refusal
}

func (a *access) verify(api API, sig signature, now time.Time) *apiError {
	secret, known := a.valid[sig.accessKey]
	if stranger := StrangerCredentials(); sig.accessKey == stranger.AccessKey {
		secret, known = stranger.SecretKey, true
	}
	switch {
	case !known && sig.accessKey != "":
		return byAPI(
			api,
			&apiError{http.StatusBadRequest, codeUnknownKey, "InvalidParameterValue", ""},
			http.StatusForbidden,
			"InvalidClientTokenId",
		)
	case !known || !sig.madeWith(secret, api, now):
		return byAPI(
			api,
			&apiError{http.StatusUnauthorized, "1", "AccessDenied", ""},
			http.StatusForbidden,
			"SignatureDoesNotMatch",
		)
	}
	return nil
}
