package testbed

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// auditPolicy logs the outcome of every request of a ServiceAccount.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts"]
`

func (b *Bed) auditLog() string { return filepath.Join(b.Dir, "audit.log") }

func (b *Bed) configureAudit(apiServer *envtest.APIServer) error {
	policy := filepath.Join(b.Dir, "audit-policy.yaml")
	apiServer.Configure().Set("audit-policy-file", policy).Set("audit-log-path", b.auditLog())
	return os.WriteFile(policy, []byte(auditPolicy), 0o600)
}

// Forbidden returns the requests of ServiceAccounts that the API server has answered with 403, each one once.
func (b *Bed) Forbidden() ([]string, error) {
	log, err := os.ReadFile(b.auditLog())
	if err != nil {
		return nil, err
	}
	var requests []string
	for line := range strings.Lines(string(log)) {
		if !strings.HasSuffix(line, "\n") {
			// The API server is still writing this line.
			break
		}
		var event auditv1.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			return nil, err
		}
		if event.ResponseStatus != nil && event.ResponseStatus.Code == http.StatusForbidden {
			path, _, _ := strings.Cut(event.RequestURI, "?")
			requests = lists.AppendNew(requests, fmt.Sprintf("%s: %s %s", event.User.Username, event.Verb, path))
		}
	}
	return requests, nil
}
