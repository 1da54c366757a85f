package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

var (
	sampleLine  = regexp.MustCompile(`(?m)^(osc_ccm_.+) (\S+)$`)
	legendLabel = regexp.MustCompile(`\{\{(\w+)\}\}`)
)

// dashboardChecks returns PromQL that has no result if each query of the installed dashboard has one, with the labels
// that its legend shows.
func (s *scene) dashboardChecks() (checks []string) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	text := s.mustRun(
		"kubectl",
		"get",
		"configmaps",
		"--selector=grafana_dashboard=1",
		`--output=jsonpath={.items[0].data.osc-ccm\.json}`,
	)
	s.must(json.Unmarshal([]byte(text), &dashboard))
	require.NotEmpty(s.t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		require.NotEmpty(s.t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			query := strings.ReplaceAll(target.Expr, "$__rate_interval", "5m")
			checks = append(checks, "absent("+query+")")
			for _, label := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
				// This keeps the series that lack the label.
				checks = append(checks, fmt.Sprintf("(%s) and on (%s) vector(1)", query, label[1]))
			}
		}
	}
	return checks
}

// awaitDashboard has Prometheus' own engine run the dashboard's queries on what scrape returns.
func (s *scene) awaitDashboard(scrape func() (string, error)) {
	promtool, err := testbed.Tool("promtool")
	s.must(err)
	var queries []map[string]string
	for _, check := range s.dashboardChecks() {
		queries = append(queries, map[string]string{"expr": check, "eval_time": "5m"})
	}
	file := filepath.Join(s.t.TempDir(), "dashboard.json")
	s.await(func() error {
		metrics, err := scrape()
		if err != nil {
			return err
		}
		var series []map[string]string
		for _, sample := range sampleLine.FindAllStringSubmatch(metrics, -1) {
			series = append(series, map[string]string{"series": sample[1], "values": sample[2] + "+0x5"})
		}
		cases, err := json.Marshal(map[string]any{
			"tests": []map[string]any{{"interval": "1m", "input_series": series, "promql_expr_test": queries}},
		})
		s.must(err)
		s.must(os.WriteFile(file, cases, 0o600))
		if output, err := exec.CommandContext(s.ctx, promtool, "test", "rules", file).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}
