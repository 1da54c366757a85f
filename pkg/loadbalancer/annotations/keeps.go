package annotations

import (
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// keepable has the settings that a takeover or an upgrade can keep as they are, and the annotations that ask for each.
// The digests of their values are stored, so the lists must stay as they are.
var keepable = []struct {
	setting  model.Settings
	suffixes []string
}{
	{model.Listeners, []string{keyBackend, keyCertificate, keySecret, keyTLSPorts}},
	{model.Proxy, []string{keyProxy}},
	{model.Groups, []string{keyGroups, keyExtraGroups}},
	{model.Sources, []string{keyGroups}},
	{model.PublicIPs, []string{keyIPs, keyPool}},
	{model.HealthCheck, []string{keyCheckPort, keyCheckProtocol, keyCheckPath}},
	{model.Instances, []string{keyInstances}},
	{model.Type, []string{keyInternal, keyScheme}},
	{model.Place, []string{keySubnets, keyZones}},
	{model.BackendSet, []string{keyTargetLabels}},
}

// Keeps returns every setting that can be kept, with a digest of what the Service says of it now.
func Keeps(service *v1.Service) model.Keeps {
	values := map[string]string{}
	remaining := indexEntries(service.Annotations)
	for _, a := range annotations(&settings{}) {
		if found := remaining.take(a); len(found) > 0 {
			values[a.suffix] = found[0].text
		}
	}
	values[keyIPs] += service.Spec.LoadBalancerIP

	var keeps model.Keeps
	for _, row := range keepable {
		pairs := lists.Map(row.suffixes, func(suffix string) string { return suffix + "=" + values[suffix] })
		keeps = append(keeps, model.Keep{
			Setting:     row.setting,
			Annotations: oscPrefix + strings.Join(row.suffixes, " or "),
			Digest:      cluster.Digest(pairs)[:8],
		})
	}
	return keeps
}
