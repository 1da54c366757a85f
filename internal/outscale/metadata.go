package outscale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

const (
	defaultMetadataEndpoint = "http://169.254.169.254"
	metadataTimeout         = 2 * time.Second
	metadataAttempts        = 3
	metadataRetryWait       = 500 * time.Millisecond
)

var (
	zoneForm = regexp.MustCompile(`^[a-z][a-z0-9-]*[0-9][a-z]$`)
	wordForm = regexp.MustCompile(`^[\w.-]+$`)
)

// Metadata reads the metadata service of the VM that the process runs on.
type Metadata struct {
	base   string
	client *http.Client
}

// NewMetadata returns a client for OSC_ENDPOINT_METADATA. It never goes through a proxy.
func NewMetadata() *Metadata {
	endpoint := cmp.Or(env("OSC_ENDPOINT_METADATA"), defaultMetadataEndpoint)
	return &Metadata{
		base:   strings.TrimRight(endpoint, "/"),
		client: &http.Client{Timeout: metadataTimeout, Transport: &http.Transport{DisableKeepAlives: true}},
	}
}

// VM returns the id of this VM.
func (m *Metadata) VM(ctx context.Context) (cluster.VMID, error) {
	text, err := m.Get(ctx, "instance-id")
	if err != nil {
		return "", err
	}
	id, ok := cluster.ParseProviderID(text)
	if !ok {
		return "", fmt.Errorf("metadata instance-id: %q is not the id of an Outscale VM", text)
	}
	return id, nil
}

// Zone returns the subregion of this VM.
func (m *Metadata) Zone(ctx context.Context) (cluster.Zone, error) {
	text, err := m.Get(ctx, "placement/availability-zone")
	if err == nil && !zoneForm.MatchString(text) {
		return "", fmt.Errorf("metadata placement/availability-zone: %q is not a subregion", text)
	}
	return cluster.Zone(text), err
}

// Get returns the one-word value at a path below /latest/meta-data/.
func (m *Metadata) Get(ctx context.Context, path string) (string, error) {
	var value string
	var lastErr error
	backoff := wait.Backoff{Duration: metadataRetryWait, Factor: 1, Steps: metadataAttempts}
	err := wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
		value, lastErr = m.get(ctx, path)
		return lastErr == nil, nil
	})
	if err != nil {
		return "", fmt.Errorf("metadata %s: %w", path, cmp.Or(ctx.Err(), lastErr))
	}
	return value, nil
}

func (m *Metadata) get(ctx context.Context, path string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.base+"/latest/meta-data/"+path, nil)
	if err != nil {
		return "", err
	}
	resp, err := m.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("HTTP %d", resp.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, 1<<10))
	if err != nil {
		return "", err
	}
	value := strings.TrimSpace(string(body))
	if !wordForm.MatchString(value) {
		return "", errors.New("the reply is not the metadata service's")
	}
	return value, nil
}
