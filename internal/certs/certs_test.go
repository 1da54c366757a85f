package certs

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

func TestASecretBecomesALeafAChainAndAPKCS1Key(t *testing.T) {
	expiry := time.Now().Add(time.Hour).Truncate(time.Second).UTC()
	crt, pkcs8 := testcerts.New(testcerts.Options{NotAfter: expiry})
	renewed, pkcs1 := testcerts.New(testcerts.Options{PKCS1: true})
	pair, err := Parse(crt, pkcs8, time.Now())
	require.NoError(t, err)
	assert.Equal(t, string(crt), pair.Body+pair.Chain)
	assert.Equal(t, 1, strings.Count(pair.Body, "BEGIN"))
	assert.Equal(t, string(pkcs1), pair.Key.Reveal())
	assert.Equal(t, expiry, pair.NotAfter)
	_, err = tls.X509KeyPair([]byte(pair.Body), []byte(pair.Key.Reveal()))
	require.NoError(t, err)

	combined := bytes.ReplaceAll(slices.Concat(crt, []byte("a comment\n"), pkcs1), []byte("\n"), []byte("\r\n"))
	same, err := Parse(combined, combined, time.Now())
	require.NoError(t, err)
	assert.Equal(t, pair, same, "the layout does not count, and a key in tls.crt is left out")

	for name, changed := range map[string][]byte{"renewed": renewed, "no chain": []byte(pair.Body)} {
		other, err := Parse(changed, pkcs8, time.Now())
		require.NoError(t, err)
		assert.NotEqual(t, pair.Digest, other.Digest, name)
	}
}

func TestABadSecretGetsItsReason(t *testing.T) {
	type secret struct{ crt, key []byte }
	issued := func(o testcerts.Options) (s secret) {
		s.crt, s.key = testcerts.New(o)
		return s
	}
	good := issued(testcerts.Options{})
	block := func(kind string, size int, headers map[string]string) []byte {
		return pem.EncodeToMemory(&pem.Block{Type: kind, Headers: headers, Bytes: make([]byte, size)})
	}
	for _, tt := range []struct {
		secret
		want string
	}{
		{issued(testcerts.Options{ECDSA: true}), "takes only RSA"},
		{secret{good.crt, block("EC PRIVATE KEY", 9, nil)}, "takes only RSA"},
		{issued(testcerts.Options{Mismatched: true}), "not the key of any certificate"},
		{issued(testcerts.Options{NotAfter: time.Now().Add(-time.Minute)}), "expired at"},
		{issued(testcerts.Options{NotBefore: time.Now().Add(time.Hour)}), "not valid before"},
		{secret{good.crt, block("ENCRYPTED PRIVATE KEY", 9, nil)}, "is encrypted"},
		{secret{good.crt, block("RSA PRIVATE KEY", 9, map[string]string{"Proc-Type": "4,ENCRYPTED"})}, "is encrypted"},
		{secret{good.crt, block("RSA PRIVATE KEY", 9, nil)}, "not a valid RSA key"},
		{secret{good.crt, block("RSA PRIVATE KEY", maxKeyBytes+1, nil)}, "too large"},
		{secret{nil, good.key}, "tls.crt is empty"},
		{secret{good.crt, nil}, "tls.key is empty"},
		{secret{good.key, good.crt}, "holds no certificate"},
		{secret{good.crt, good.crt}, "holds no private key"},
		{secret{good.crt[:len(good.crt)-40], good.key}, "cut short"},
		{secret{slices.Concat(good.crt, block("CERTIFICATE", 9, nil)), good.key}, "certificate 3 of tls.crt"},
		{secret{bytes.Repeat(good.crt, 200), good.key}, "at most 128 KiB"},
	} {
		pair, err := Parse(tt.crt, tt.key, time.Now())
		require.ErrorContains(t, err, tt.want)
		assert.Zero(t, pair)
	}
}

func TestAKeyCannotBePrinted(t *testing.T) {
	crt, key := testcerts.New(testcerts.Options{})
	pair, err := Parse(crt, key, time.Now())
	require.NoError(t, err)
	encoded, err := json.Marshal(pair)
	require.NoError(t, err)
	said := string(encoded)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		for _, value := range []any{pair, &pair, pair.Key, struct{ hidden Pair }{pair}} {
			said += fmt.Sprintf(verb, value)
		}
	}
	assert.Contains(t, said, "[private key]")
	assert.NotContains(t, said, strings.Split(pair.Key.Reveal(), "\n")[5])
}
