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

// credentials say where a probe finds the cluster's CA and a token. Each probe reads the files again, because tokens
// rotate, and because a guard starts before kubeadm has written the CA.
type credentials struct {
	// ca is used if it is set. Otherwise the first of caFiles that exists is used.
	ca      []byte
	caFiles []string
	// tokenFile is used if it can be read. Otherwise token is used.
	tokenFile string
	token     string
	// transport is set if the client's configuration brings its own. Such a configuration cannot name a CA.
	transport http.RoundTripper
}

// clientCredentials returns those of the controller's Kubernetes client.
func clientCredentials(options Options, client *rest.Config) credentials {
	creds := credentials{tokenFile: client.BearerTokenFile, token: client.BearerToken, transport: client.Transport}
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

func (c credentials) readToken() string {
	token, _ := os.ReadFile(c.tokenFile) // A static pod has no token.
	return cmp.Or(strings.TrimSpace(string(token)), c.token)
}

// newTransport uses no proxy and keeps no connection, so that a probe sees what a new client of that address would.
func (c credentials) newTransport() (http.RoundTripper, error) {
	if c.transport != nil {
		return c.transport, nil
	}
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
