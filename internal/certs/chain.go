package certs

import (
	"bytes"
	"cmp"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// clockSkew is how far the issuer's clock may be ahead of ours.
const clockSkew = 5 * time.Minute

// findLeaf returns the first certificate that is for the key and is valid now.
func findLeaf(certificates []*x509.Certificate, key *rsa.PrivateKey, now time.Time) (*x509.Certificate, error) {
	var invalid error
	for _, certificate := range certificates {
		if !key.PublicKey.Equal(certificate.PublicKey) {
			continue
		}
		err := checkDates(certificate, now)
		if err == nil {
			return certificate, nil
		}
		invalid = cmp.Or(invalid, err)
	}
	if invalid != nil {
		return nil, invalid
	}
	return nil, errors.New("tls.key is not the key of any certificate in tls.crt; " +
		"check that both come from the same issuance")
}

func checkDates(certificate *x509.Certificate, now time.Time) error {
	switch {
	case now.After(certificate.NotAfter):
		return fmt.Errorf("the certificate expired at %s; renew it", certificate.NotAfter.Format(time.RFC3339))
	case now.Add(clockSkew).Before(certificate.NotBefore):
		return fmt.Errorf("the certificate is not valid before %s", certificate.NotBefore.Format(time.RFC3339))
	default:
		return nil
	}
}

// chainOf returns the leaf, then its issuer, and so on upwards, which is the order that the cloud takes. It leaves out
// the certificates that are not on that way. A chain that is in order stays as it is, and so keeps its digest.
func chainOf(leaf *x509.Certificate, certificates []*x509.Certificate) []*x509.Certificate {
	chain := []*x509.Certificate{leaf}
	unused := slices.DeleteFunc(slices.Clone(certificates), leaf.Equal)
	for {
		last := chain[len(chain)-1]
		i := slices.IndexFunc(unused, func(issuer *x509.Certificate) bool { return isIssuedBy(last, issuer) })
		if i < 0 {
			return chain
		}
		chain = append(chain, unused[i])
		unused = slices.Delete(unused, i, i+1)
	}
}

// isIssuedBy goes by names and key ids, as a client does when it builds a chain. The client checks the signatures.
func isIssuedBy(certificate, issuer *x509.Certificate) bool {
	hasKeyIDs := len(certificate.AuthorityKeyId) > 0 && len(issuer.SubjectKeyId) > 0
	if hasKeyIDs && !bytes.Equal(certificate.AuthorityKeyId, issuer.SubjectKeyId) {
		return false
	}
	// The same name may be encoded in two ways, so the bytes cannot be compared.
	return strings.EqualFold(certificate.Issuer.String(), issuer.Subject.String())
}
