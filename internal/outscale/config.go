package outscale

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/textfile"
)

var regionForm = regexp.MustCompile(`^[a-z][a-z0-9-]*[0-9]$`)

// LoadConfig reads the settings from a mounted Secret, the environment and the profile file.
// It calls zone only if none of them gives the region. One error names every setting that is missing.
func LoadConfig(
	ctx context.Context,
	secretDir string,
	zone func(context.Context) (cluster.Zone, error),
) (Config, error) {
	p, err := loadProfile(secretDir)
	if err != nil {
		return Config{}, err
	}
	missing := p.missingKeys()
	region := strings.ToLower(p.Region)
	if region == "" {
		z, err := zone(ctx)
		if err != nil {
			missing = append(missing, fmt.Sprintf("OSC_REGION (%v)", err))
		}
		region = z.Region()
	}
	if len(missing) > 0 {
		return Config{}, fmt.Errorf("missing settings: %s", strings.Join(missing, ", "))
	}
	if !regionForm.MatchString(region) {
		return Config{}, fmt.Errorf("OSC_REGION: %q is not a region, such as eu-west-2", region)
	}

	api, err := p.endpoint("OSC_ENDPOINT_API", cmp.Or(p.Endpoints.API, "api."+region+".outscale.com"), "/api/v1")
	if err != nil {
		return Config{}, err
	}
	lbu, err := p.endpoint("OSC_ENDPOINT_LBU", cmp.Or(p.Endpoints.LBU, "lbu."+region+".outscale.com"), "")
	if err != nil {
		return Config{}, err
	}
	transport, err := p.transport()
	if err != nil {
		return Config{}, err
	}
	keys := &keyReloader{secretDir: secretDir, keys: p.keys(), readAt: time.Now()}
	return Config{
		Region:      region,
		APIEndpoint: api,
		LBUEndpoint: lbu,
		Credentials: keys.current,
		Transport:   transport,
	}, nil
}

// missingKeys names the variables of the keys that are not set. The last one carries a hint.
func (p profile) missingKeys() []string {
	var missing []string
	if p.AccessKey == "" {
		missing = append(missing, "OSC_ACCESS_KEY")
	}
	if p.SecretKey == "" {
		missing = append(missing, "OSC_SECRET_KEY")
	}
	if len(missing) == 0 {
		return nil
	}
	hint := " (or --credentials-dir, or a profile file)"
	if env("OSC_ACCESS_KEY") != "" || env("OSC_SECRET_KEY") != "" {
		hint = " (the other key is in the environment, and both must come from one place)"
	}
	missing[len(missing)-1] += hint
	return missing
}

// endpoint completes an address that lacks its scheme or its path.
func (p profile) endpoint(setting, address, defaultPath string) (string, error) {
	if !strings.Contains(address, "://") {
		address = cmp.Or(strings.ToLower(p.Protocol), "https") + "://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || !slices.Contains([]string{"http", "https"}, u.Scheme) {
		return "", fmt.Errorf("%s is not an http or https URL", setting)
	}
	u.Path = cmp.Or(strings.TrimRight(u.Path, "/"), defaultPath)
	return u.String(), nil
}

// transport returns the one transport of both APIs.
func (p profile) transport() (http.RoundTripper, error) {
	certificates, err := p.clientCertificates()
	if err != nil {
		return nil, fmt.Errorf("OSC_X509_CLIENT_CERT and OSC_X509_CLIENT_KEY "+
			"must give a certificate and its key: %w", err)
	}
	config := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		Certificates:       certificates,
		InsecureSkipVerify: p.TLSSkipVerify, //nolint:gosec // The operator's choice.
	}
	proxy := httpproxy.FromEnvironment().ProxyFunc()
	return &http.Transport{
		Proxy:               func(req *http.Request) (*url.URL, error) { return proxy(req.URL) },
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 8,
		IdleConnTimeout:     50 * time.Second,
	}, nil
}

// clientCertificates returns the client certificate, if the settings give one.
func (p profile) clientCertificates() ([]tls.Certificate, error) {
	cert, certErr := pemFrom(p.ClientCert, p.ClientCertB64)
	key, keyErr := pemFrom(p.ClientKey, p.ClientKeyB64)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	if len(cert) == 0 && len(key) == 0 {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, err
	}
	return []tls.Certificate{pair}, nil
}

func pemFrom(path, encoded string) ([]byte, error) {
	if path != "" {
		return textfile.Read(path)
	}
	return base64.StdEncoding.DecodeString(encoded)
}
