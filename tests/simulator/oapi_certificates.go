package simulator

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"
	"time"
)

const certificatePrefix = "orn:ows:idauth::" + accountID + ":server-certificate"

// Certificate is a server certificate that was uploaded.
type Certificate struct {
	ID, Name, Path string
	Uploaded       time.Time
	// TLS is what a listener serves: the body, then the chain.
	TLS tls.Certificate
}

// ORN returns what a listener calls the certificate.
func (c Certificate) ORN() string { return certificatePrefix + c.Path + c.Name }

// A certificate never changes, so a copy may share its contents.
func (c Certificate) clone() Certificate { return c }

var (
	certificateName = regexp.MustCompile(`^[a-zA-Z0-9+=,.@_-]{1,128}$`)
	certificatePath = regexp.MustCompile(`^/([a-zA-Z0-9+=,.@_-]+/)*$`)
	plainPath       = regexp.MustCompile(`^[a-zA-Z0-9/_]+$`)
)

type createCertificateRequest struct {
	common
	Name, Path, Body, PrivateKey string
	Chain                        *string
}

func (w *world) createCertificate(req createCertificateRequest) (object, *apiError) {
	path := cmp.Or(req.Path, "/")
	pair, err := req.keyPair()
	switch {
	case !certificateName.MatchString(req.Name):
		return nil, invalid("%q is not a valid name", req.Name)
	case !certificatePath.MatchString(path) || len(path) > 512:
		return nil, misuse("only a path of plain words with a slash at each end is known to work, not %q", path)
	case w.Behavior.PlainCertificatePaths && !plainPath.MatchString(path):
		return nil, invalid("%q is not a valid path", path)
	case err != nil:
		return nil, err
	case w.Certificates[req.Name] != nil:
		return nil, conflict(codeAssumedConflict)
	case exceeds(len(w.Certificates)+1, w.Quotas.Certificates):
		return nil, overQuota()
	}
	c := &Certificate{ID: w.alloc.id("cert"), Name: req.Name, Path: path, Uploaded: w.now, TLS: pair}
	w.Certificates[c.Name] = c
	return object{"ServerCertificate": object{"Id": c.ID, "Name": c.Name, "Path": c.Path, "Orn": c.ORN()}}, nil
}

func (req createCertificateRequest) keyPair() (none tls.Certificate, _ *apiError) {
	key, _ := pem.Decode([]byte(req.PrivateKey))
	if key == nil || key.Type != "RSA PRIVATE KEY" {
		return none, invalid("the key must be RSA in PKCS#1")
	}
	if _, err := x509.ParsePKCS1PrivateKey(key.Bytes); err != nil {
		return none, invalid("the key must be RSA in PKCS#1, with no passphrase")
	}
	if strings.Count(req.Body, "-----BEGIN") != 1 {
		return none, invalid("the body must be one certificate")
	}
	all := req.Body
	if req.Chain != nil {
		if *req.Chain == "" {
			return none, misuse("an empty Chain is not known to work")
		}
		all += "\n" + *req.Chain
	}
	pair, err := tls.X509KeyPair([]byte(all), []byte(req.PrivateKey))
	if err != nil {
		return none, invalid("the key and the body are not a pair")
	}
	signed := pair.Leaf
	for _, der := range pair.Certificate[1:] {
		issuer, err := x509.ParseCertificate(der)
		if err != nil || signed.CheckSignatureFrom(issuer) != nil {
			return none, invalid("the chain must start with the issuer of the body and go upwards")
		}
		signed = issuer
	}
	return pair, nil
}

func (w *world) readCertificates(req unpagedRequest) (object, *apiError) {
	const layout = "2006-01-02T15:04:05.000Z"
	paths := func(c *Certificate) []string {
		matched := []string{c.Path}
		for i := range c.Path {
			if w.Behavior.CertificatePathsByPrefix {
				matched = append(matched, c.Path[:i])
			}
		}
		return matched
	}
	return listing[Certificate]{
		key: "ServerCertificates", resources: w.Certificates,
		filters: map[string]filter[Certificate]{"Paths": {values: paths}},
		render: func(c *Certificate) object {
			return object{
				"Id": c.ID, "Name": c.Name, "Path": c.Path, "Orn": c.ORN(),
				"UploadDate": c.Uploaded.UTC().Format(layout), "ExpirationDate": c.TLS.Leaf.NotAfter.Format(layout),
			}
		},
	}.read(w, readRequest{Filters: req.Filters})
}

type deleteCertificateRequest struct {
	common
	Name string
}

func (w *world) deleteCertificate(req deleteCertificateRequest) (object, *apiError) {
	c := w.Certificates[req.Name]
	if c == nil {
		return nil, notFound(codeAssumedNotFound)
	}
	user := w.loadBalancerWhere(func(lb *LoadBalancer) bool {
		return slices.ContainsFunc(lb.Listeners, func(l Listener) bool { return l.CertificateID == c.ORN() })
	})
	if user != nil && w.Behavior.CertificateInUse == DeletionRefused {
		return nil, conflict(codeAssumedConflict)
	}
	w.deletedCertificates[c.ORN()] = c
	delete(w.Certificates, c.Name)
	return nil, nil
}

func (s *State) certificateAt(orn string) *Certificate {
	return where(s.Certificates, func(c *Certificate) bool { return c.ORN() == orn })
}

// checkCertificate judges the ORN that a request gives a listener. So that a
// test need not upload one, an ORN at the path "/" or in another account stands
// for a certificate that has always been there, unless it was deleted.
func (w *world) checkCertificate(orn string) *apiError {
	if c := w.certificateAt(orn); c != nil {
		if !w.now.Before(c.Uploaded.Add(w.Timing.CertificateDelay)) {
			return nil
		}
	} else if rest, ours := strings.CutPrefix(orn, certificatePrefix+"/"); w.deletedCertificates[orn] == nil && (!ours || !strings.Contains(rest, "/")) {
		return nil
	}
	if w.Behavior.UnknownCertificateIsInvalid {
		return invalid("%q is not the ORN of a certificate", orn)
	}
	return notFound(codeAssumedNotFound)
}

// servedCertificate returns the upload behind a listener's ORN, if there was
// one, and whether the listener still works.
func (w *world) servedCertificate(orn string) (_ *Certificate, works bool) {
	if c := w.certificateAt(orn); c != nil {
		return c, true
	}
	deleted := w.deletedCertificates[orn]
	return deleted, deleted == nil || w.Behavior.CertificateInUse != DeletionBreaksListener
}
