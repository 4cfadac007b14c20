// Package deploy holds only tests, which keep the files here true to the running binary.
package deploy

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

const (
	alertsFile    = "prometheus/alerts.yml"
	dashboardFile = "grafana/dashboard.json"
	metricsPage   = "../docs/metrics.md"
)

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// matches returns the first group of each match, of which there must be some.
func matches(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	if len(groups) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return groups
}

// scrape returns /metrics of a proxy that has a table. The table's series need no server.
func scrape(t *testing.T) string {
	t.Helper()
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: "http://" + chtest.FreeAddress(t)})
	proxy.Insert("db.t", "JSONEachRow", `{"id":1}`).MustOK(t)
	return proxy.Get("/metrics").MustOK(t).Text()
}

func TestAlertsDashboardAndDocsNameTheMetricsThatExist(t *testing.T) {
	exposed := scrape(t)
	if !json.Valid([]byte(read(t, dashboardFile))) {
		t.Errorf("%s is not JSON", dashboardFile)
	}
	for _, file := range []string{alertsFile, dashboardFile, metricsPage, "../docs/runbook.md"} {
		for _, name := range matches(t, `\b(chproxy_wal_\w+)`, read(t, file)) {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[{ ]`).MatchString(exposed) {
				t.Errorf("%s names %s, which /metrics lacks", file, name)
			}
		}
	}
	page := read(t, metricsPage)
	names, reasons := matches(t, `# TYPE (chproxy_wal_\w+)`, exposed), matches(t, `reason="(\w+)"`, exposed)
	for _, name := range append(names, reasons...) {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("%s lacks %s", metricsPage, name)
		}
	}
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	for _, file := range []string{"prometheus/alerts_test.yml", "../docs/runbook.md"} {
		for _, alert := range matches(t, `- alert: (\w+)`, read(t, alertsFile)) {
			if !strings.Contains(read(t, file), alert) {
				t.Errorf("%s lacks %s", file, alert)
			}
		}
	}
}

func TestManifestsSetOnlyKnownVariables(t *testing.T) {
	for _, file := range []string{"kubernetes/sidecar.yaml", "../docker-compose.yml", "../Dockerfile"} {
		for _, name := range matches(t, `(CHPROXY_WAL_\w+)`, read(t, file)) {
			// A known variable has an effect, be it only a complaint about this value.
			cfg, err := config.Load(config.Flags{}, []string{name + "=?"})
			if err != nil && strings.Contains(err.Error(), "unknown key") ||
				err == nil && cfg.ClickHouse == config.Default().ClickHouse && cfg.Storage == config.Default().Storage {
				t.Errorf("%s sets %s: %v", file, name, err)
			}
		}
	}
}
