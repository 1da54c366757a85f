package simulator

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	signatureAlgorithm = "AWS4-HMAC-SHA256"
	signatureWindow    = 15 * time.Minute
)

var signingNames = map[API]string{OAPI: "oapi", ELB: "elasticloadbalancing"}

// signature is what a request claims under AWS Signature Version 4.
type signature struct {
	accessKey string
	// scope is date, region, service and terminator. The region is taken as
	// stated, because the Go SDK signs for eu-west-2 wherever it calls.
	scope    []string
	signedAt time.Time
	message  string
	claimed  string
}

func signatureOf(r *http.Request, body []byte) signature {
	fields := map[string]string{}
	for field := range strings.SplitSeq(strings.TrimPrefix(r.Header.Get("Authorization"), signatureAlgorithm), ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		fields[name] = value
	}
	accessKey, scope, _ := strings.Cut(fields["Credential"], "/")
	stamp := r.Header.Get("X-Amz-Date")
	// A date that does not parse is the zero time, which is outside the window.
	signedAt, _ := time.Parse("20060102T150405Z", stamp)

	lines := []string{r.Method, cmp.Or(r.URL.EscapedPath(), "/"), r.URL.Query().Encode()}
	for name := range strings.SplitSeq(fields["SignedHeaders"], ";") {
		lines = append(lines, name+":"+signedHeader(r, name))
	}
	lines = append(lines, "", fields["SignedHeaders"], digest(body))

	return signature{
		accessKey: accessKey,
		scope:     strings.Split(scope, "/"),
		signedAt:  signedAt,
		message: strings.Join(
			[]string{signatureAlgorithm, stamp, scope, digest([]byte(strings.Join(lines, "\n")))},
			"\n",
		),
		claimed: fields["Signature"],
	}
}

func signedHeader(r *http.Request, name string) string {
	switch name {
	case "host":
		return cmp.Or(r.Host, r.URL.Host)
	case "content-length":
		return strconv.FormatInt(r.ContentLength, 10)
	default:
		return strings.Join(strings.Fields(strings.Join(r.Header.Values(name), ",")), " ")
	}
}

func (s signature) madeWith(secret string, api API, now time.Time) bool {
	if len(s.scope) != 4 || s.scope[2] != signingNames[api] || now.Sub(s.signedAt).Abs() > signatureWindow {
		return false
	}
	key := []byte("AWS4" + secret)
	for _, part := range s.scope {
		key = mac(key, part)
	}
	return hex.EncodeToString(mac(key, s.message)) == s.claimed
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func mac(key []byte, message string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(message))
	return h.Sum(nil)
}
