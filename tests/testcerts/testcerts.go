// Package testcerts issues the contents of TLS Secrets for tests. Keys are made once a process, so a pair is cheap.
package testcerts

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"sync"
	"time"
)

// Options describe a pair. The zero value is a good one: RSA in PKCS#8, valid for 90 days, with an intermediate.
type Options struct {
	// Name is the common name and the DNS name. It defaults to web.invalid.
	Name                string
	NotBefore, NotAfter time.Time
	PKCS1               bool
	ECDSA               bool
	// Mismatched gives a key that is not the certificate's.
	Mismatched bool
}

type issuer struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

var (
	root         = sync.OnceValue(func() issuer { return newIssuer("test root", nil) })
	intermediate = sync.OnceValue(func() issuer { return newIssuer("test intermediate", new(root())) })
	rsaKey       = sync.OnceValue(newRSAKey)
	otherRSAKey  = sync.OnceValue(newRSAKey)
)

// Roots trusts only the root, so a client verifies a server only if that sends the chain too.
func Roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(root().certificate)
	return pool
}

// New returns the values of tls.crt and tls.key. Each call issues another certificate.
func New(o Options) (crt, key []byte) {
	if o.Name == "" {
		o.Name = "web.invalid"
	}
	if o.NotBefore.IsZero() {
		o.NotBefore = time.Now().AddDate(-1, 0, 0)
	}
	if o.NotAfter.IsZero() {
		o.NotAfter = time.Now().AddDate(0, 0, 90)
	}
	var private crypto.Signer = rsaKey()
	if o.ECDSA {
		private = newECDSAKey()
	}
	leaf := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{
			CommonName: o.Name,
		},
		DNSNames:  []string{o.Name},
		NotBefore: o.NotBefore,
		NotAfter:  o.NotAfter,
	}, intermediate().certificate, private.Public(), intermediate().key))
	crt = append(encode("CERTIFICATE", leaf), encode("CERTIFICATE", intermediate().certificate.Raw)...)

	if o.Mismatched {
		private = otherRSAKey()
	}
	if private, ok := private.(*rsa.PrivateKey); ok && o.PKCS1 {
		return crt, encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(private))
	}
	return crt, encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
}

// newIssuer is valid on the real clock and on the virtual one, which starts in 2000.
func newIssuer(name string, parent *issuer) issuer {
	self := issuer{key: newECDSAKey(), certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Unix(0, 0), NotAfter: time.Unix(0, 0).AddDate(200, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	if parent == nil {
		parent = &self
	}
	der := must(
		x509.CreateCertificate(rand.Reader, self.certificate, parent.certificate, self.key.Public(), parent.key),
	)
	return issuer{must(x509.ParseCertificate(der)), self.key}
}

func newRSAKey() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) }

func newECDSAKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
