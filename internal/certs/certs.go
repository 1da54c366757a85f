// Package certs turns the contents of a TLS Secret into what Outscale takes as a server certificate. It does no I/O.
package certs

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unique"
)

const (
	// maxBytes bounds the work that the author of a Secret can cause. A long chain takes a tenth of it.
	maxBytes = 128 << 10
	// maxKeyBytes is above the size of an RSA key of 16,384 bits.
	maxKeyBytes = 10 << 10

	useRSA = "an LBU takes only RSA, so issue the certificate again for an RSA key " +
		"(in cert-manager, privateKey.algorithm: RSA)"
)

// Pair is a certificate and its key, in PEM. Pairs compare with ==.
type Pair struct {
	// Body is the leaf alone. Chain is its issuers from the lowest upwards, and may be empty.
	Body, Chain string
	Key         Key
	// Digest is the SHA-256 of the leaf and the chain, in hexadecimal. The key and the layout of the PEM text do
	// not affect it.
	Digest   string
	NotAfter time.Time
}

// Key is an RSA private key that only Reveal shows.
type Key struct {
	// A handle is a pointer, so fmt does not print the key even where it cannot call String, as in a private field.
	pem unique.Handle[string]
}

func (Key) String() string { return "[private key]" }

// Reveal returns the key as PKCS#1 in PEM, for the request that uploads it.
func (k Key) Reveal() string {
	if k == (Key{}) {
		return ""
	}
	return k.pem.Value()
}

// Parse checks the values of tls.crt and tls.key. No error quotes either of them.
func Parse(crt, key []byte, now time.Time) (Pair, error) {
	if len(crt) > maxBytes || len(key) > maxBytes {
		return Pair{}, fmt.Errorf("tls.crt and tls.key may each have at most %d KiB", maxBytes>>10)
	}
	certificates, err := parseCertificates(crt)
	if err != nil {
		return Pair{}, err
	}
	private, err := parseKey(key)
	if err != nil {
		return Pair{}, err
	}
	leaf, err := findLeaf(certificates, private, now)
	if err != nil {
		return Pair{}, err
	}
	return newPair(chainOf(leaf, certificates), private), nil
}

func newPair(chain []*x509.Certificate, private *rsa.PrivateKey) Pair {
	leaf := chain[0]
	pair := Pair{
		Body:     encode("CERTIFICATE", leaf.Raw),
		Key:      Key{unique.Make(encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(private)))},
		NotAfter: leaf.NotAfter,
	}
	digest := sha256.New()
	digest.Write(leaf.Raw)
	for _, issuer := range chain[1:] {
		pair.Chain += encode("CERTIFICATE", issuer.Raw)
		digest.Write(issuer.Raw)
	}
	pair.Digest = hex.EncodeToString(digest.Sum(nil))
	return pair
}

// parseCertificates keeps only certificates, since some tools put the key in the same file.
func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	if len(data) == 0 {
		return nil, errors.New("tls.crt is empty or missing; the certificate may not have been issued yet")
	}
	var chain []*x509.Certificate
	for _, block := range pemBlocks(data) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d of tls.crt is not valid X.509", len(chain)+1)
		}
		chain = append(chain, certificate)
	}
	// The decoder skips a damaged block, and clients would reject the chain that lacks it.
	if strings.Count(string(data), "-----BEGIN CERTIFICATE-----") > len(chain) {
		return nil, errors.New("a certificate in tls.crt is cut short or is not valid PEM")
	}
	if len(chain) == 0 {
		return nil, errors.New("tls.crt holds no certificate in PEM")
	}
	return chain, nil
}

func parseKey(data []byte) (*rsa.PrivateKey, error) {
	if len(data) == 0 {
		return nil, errors.New("tls.key is empty or missing")
	}
	blocks := pemBlocks(data)
	i := slices.IndexFunc(blocks, func(block *pem.Block) bool { return strings.HasSuffix(block.Type, "PRIVATE KEY") })
	if i < 0 {
		return nil, errors.New("tls.key holds no private key in PEM")
	}
	block := blocks[i]
	switch {
	case block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
		return nil, errors.New("tls.key is encrypted; store it without a passphrase")
	case len(block.Bytes) > maxKeyBytes:
		return nil, errors.New("tls.key is too large; use an RSA key of 2048 to 4096 bits")
	}
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if rsaKey, ok := key.(*rsa.PrivateKey); ok && err == nil {
		return rsaKey, nil
	}
	if err == nil || block.Type == "EC PRIVATE KEY" {
		return nil, errors.New("tls.key is an elliptic-curve key (ECDSA or Ed25519); " + useRSA)
	}
	return nil, errors.New("tls.key is not a valid RSA key in PKCS#1 or PKCS#8")
}

func pemBlocks(data []byte) []*pem.Block {
	var blocks []*pem.Block
	for {
		block, rest := pem.Decode(data)
		if block == nil {
			return blocks
		}
		blocks = append(blocks, block)
		data = rest
	}
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
