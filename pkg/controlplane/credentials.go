package controlplane

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/rest"
)

const (
	// serverName is in the certificate of every API server, whatever its addresses are.
	serverName    = "kubernetes.default.svc"
	podCAFile     = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
	podTokenFile  = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	kubeadmCAFile = "/etc/kubernetes/pki/ca.crt"
)

// Credentials are what a probe needs to verify an API server, and to ask it.
type Credentials interface {
	// NewTransport returns a transport that trusts only the cluster's CA.
	NewTransport() (http.RoundTripper, error)
	// Token returns "" if there is none.
	Token() string
}

// withoutToken never sends a token.
type withoutToken struct{ Credentials }

func (withoutToken) Token() string { return "" }

// credentials say where a probe finds the cluster's CA and a token. Each probe reads the files again, because tokens
// rotate, and because a guard starts before kubeadm has written the CA.
type credentials struct {
	// ca is used if it is set. Otherwise the first of caFiles that exists is used.
	ca      []byte
	caFiles []string
	// tokenFile is used if it can be read. Otherwise token is used.
	tokenFile string
	token     string
}

// ClientCredentials returns those of the controller's Kubernetes client.
func ClientCredentials(options Options, client *rest.Config) Credentials {
	creds := credentials{tokenFile: client.BearerTokenFile, token: client.BearerToken}
	switch {
	case options.caFile != "":
		creds.caFiles = []string{options.caFile}
	case len(client.CAData) > 0:
		creds.ca = client.CAData
	default:
		creds.caFiles = []string{client.CAFile, podCAFile, kubeadmCAFile}
	}
	return creds
}

// guardCredentials returns those that a guard finds in its pod or on its host.
func guardCredentials(options Options) credentials {
	creds := credentials{caFiles: []string{podCAFile, kubeadmCAFile}, tokenFile: podTokenFile}
	if options.caFile != "" {
		creds.caFiles = []string{options.caFile}
	}
	return creds
}

func (c credentials) Token() string {
	token, _ := os.ReadFile(c.tokenFile) // A static pod has no token.
	return cmp.Or(strings.TrimSpace(string(token)), c.token)
}

// NewTransport uses no proxy and keeps no connection, so that a probe sees what a new client of that address would.
func (c credentials) NewTransport() (http.RoundTripper, error) {
	roots, err := c.roots()
	if err != nil {
		return nil, err
	}
	return &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: serverName, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}, nil
}

func (c credentials) roots() (*x509.CertPool, error) {
	if len(c.ca) > 0 {
		return parseCA(c.ca, "the kubeconfig")
	}
	return loadCA(c.caFiles)
}

// loadCA reads the first of the files that exists.
func loadCA(files []string) (*x509.CertPool, error) {
	lastErr := fs.ErrNotExist
	for _, file := range files {
		pem, err := os.ReadFile(file)
		if err == nil {
			return parseCA(pem, file)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		lastErr = err
	}
	return nil, lastErr
}

func parseCA(pem []byte, origin string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", origin)
	}
	return pool, nil
}
