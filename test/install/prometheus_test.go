//go:build install && linux

package install

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/harness"
	"github.com/understudy/understudy/test/process"
)

// job is what the Prometheus Operator calls the targets of the release's Service.
const job = release + "-metrics"

// prometheus is the URL of a running server.
type prometheus string

// startPrometheus scrapes a controller under the labels that the Prometheus Operator would give it.
func startPrometheus(t *testing.T, controller *harness.Controller, rules string) prometheus {
	t.Helper()
	dir, address := t.TempDir(), process.Loopback(freePort(t))
	writeFile(t, filepath.Join(dir, "rules.yaml"), rules)
	writeFile(t, filepath.Join(dir, "config.yaml"), fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [rules.yaml]
scrape_configs:
  - job_name: %s
    static_configs: [{targets: [%q], labels: {namespace: %s}}]
`, job, strings.TrimPrefix(controller.MetricsURL, "http://"), namespace))
	server, err := process.Start(process.Spec{
		Path: "prometheus",
		Args: []string{
			"--config.file=" + filepath.Join(dir, "config.yaml"),
			"--storage.tsdb.path=" + filepath.Join(dir, "data"),
			"--web.listen-address=" + address,
		},
		Log: filepath.Join(dir, "log"),
	})
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	p := prometheus("http://" + address)
	require.NoError(t, server.Await(t.Context(), patience, func(ctx context.Context) error {
		_, err := p.query(ctx, "up == 1")
		return err
	}))
	return p
}

// query fails unless the result has a number in it.
func (p prometheus) query(ctx context.Context, expression string) (model.Vector, error) {
	body, err := harness.Fetch(ctx, string(p)+"/api/v1/query?query="+url.QueryEscape(expression))
	if err != nil {
		return nil, err
	}
	var reply struct{ Data struct{ Result model.Vector } }
	if err := json.Unmarshal(body, &reply); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(reply.Data.Result, func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) }) {
		return nil, fmt.Errorf("no data for %s", expression)
	}
	return reply.Data.Result, nil
}

func (p prometheus) await(t *testing.T, expression string) (result model.Vector) {
	t.Helper()
	require.NoError(t, harness.Await(t.Context(), patience, func(ctx context.Context) (err error) {
		result, err = p.query(ctx, expression)
		return err
	}))
	return result
}
