package main

import (
	"encoding/xml"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/test/controlplane"
)

func TestCheckerRefusesWrongResults(t *testing.T) {
	right := func() *object { return owned("a", "settings", "a", tenantSet, 1) }
	unlabelled := right()
	unlabelled.SetLabels(nil)
	for name, test := range map[string]struct {
		verb   verb
		stored []*object
		want   string
	}{
		"right":      {apply, []*object{right()}, ""},
		"missing":    {apply, nil, "1 are missing"},
		"surplus":    {apply, []*object{right(), owned("b", "settings", "b", tenantSet, 1)}, "should not exist"},
		"wrong data": {apply, []*object{owned("a", "settings", "b", tenantSet, 1)}, "wrong data"},
		"no labels":  {apply, []*object{unlabelled}, "lacks the label"},
		"gone":       {remove, nil, ""},
		"not gone":   {remove, []*object{right()}, "still there"},
	} {
		t.Run(name, func(t *testing.T) {
			check := newChecker(change{test.verb, []*object{right()}})
			var err error
			for _, stored := range test.stored {
				err = check.found(stored)
			}
			if err == nil {
				err = check.complete()
			}
			if test.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.want)
			}
		})
	}
}

func TestCallsAreSorted(t *testing.T) {
	count := countCalls([]controlplane.Request{
		{Verb: "update", Resource: "leases"},
		{Verb: "update", Resource: "configmaps", Name: stateConfigMap},
		{Verb: "update", Resource: "clusterpolicies", Subresource: "status"},
		{Verb: "update", Resource: "updaterequests", Subresource: "status"},
		{Verb: "patch", Resource: "configmaps", Code: 409},
		{Verb: "create", Resource: "events"},
		{Verb: "create", Group: "authorization.k8s.io", Resource: "selfsubjectaccessreviews"},
		{Verb: "watch", Resource: "secrets"},
	})
	assert.Equal(t, []int{3, 2, 2}, []int{count.Writes, count.Bookkeeping, count.Reads})
}

func TestFloorTarget(t *testing.T) {
	for name, test := range map[string]struct {
		ours []sample
		met  bool
	}{
		"the median is within": {[]sample{{Seconds: 12}, {Seconds: 13}, {Seconds: 40}}, true},
		"the best is not all":  {[]sample{{Seconds: 10}, {Seconds: 14}, {Seconds: 15}}, false},
		"reports were dropped": {[]sample{{Seconds: 5, MissingReports: 1}}, false},
		"one run failed":       {[]sample{{Seconds: 10}, {Error: "wrong data"}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var r results
			w := workload{targets: []target{nearFloor(tightRatio), fasterThanKyverno}}
			r.add(rowKey{}, w, floor, sample{Seconds: 10})
			for _, s := range test.ours {
				r.add(rowKey{}, w, ours, s)
			}
			require.Len(t, r.Rows[0].Verdicts, 1, "Kyverno was not measured")
			assert.Equal(t, test.met, r.Rows[0].Verdicts[0].Met)
		})
	}
}

func TestResultsSurviveAFile(t *testing.T) {
	var r results
	key, w := rowKey{Workload: "rollout", Size: 10}, workload{targets: []target{nearFloor(2)}}
	r.add(key, w, floor, sample{Seconds: 1})
	r.add(key, w, ours, sample{Seconds: 3, Writes: 10})
	dir := t.TempDir()
	require.NoError(t, r.save(dir))
	file := filepath.Join(dir, "results.json")
	loaded, err := loadResults([]string{file, file})
	require.NoError(t, err)
	assert.Equal(t, r.Rows, loaded.Rows)
	assert.Contains(t, loaded.markdown(), "| at most 2x the floor | 3.00x | **missed** |")

	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(loaded.chart()), &svg))
	assert.Contains(t, svg.Text, "3.0x, 3.0 s")
}

func TestALaterWorkloadBringsTheFirst(t *testing.T) {
	names := func(pattern string, who side) []string {
		return mapped(coreScenarios()[0].selected(regexp.MustCompile(pattern), who), func(w workload) string { return w.name })
	}
	assert.Equal(t, []string{"rollout", "plan"}, names("^plan$", ours))
	assert.Empty(t, names("^plan$", floor))
}

func TestStatistics(t *testing.T) {
	began := time.Now()
	var delays []time.Duration
	var times []time.Time
	for i := 1; i <= 100; i++ {
		delays, times = append(delays, time.Duration(101-i)*time.Second), append(times, began.Add(time.Duration(i)*time.Second))
	}
	assert.Equal(t, percentiles{Count: 100, P50: 50, P99: 99}, percentilesOf(delays))
	assert.InDelta(t, 1, unevenness(began, times), 1e-9)
	assert.InDelta(t, 5.5, unevenness(began.Add(-100*time.Second), times), 1e-9, "a slow start counts")
}

func TestGateClosesForItsSpan(t *testing.T) {
	g, began := &gate{after: 2, span: 2 * time.Second}, time.Now()
	refused := mapped([]int{0, 0, 1, 2, 3}, func(at int) bool { return g.refuses(began.Add(time.Duration(at) * time.Second)) })
	assert.Equal(t, []bool{false, false, true, true, false}, refused)
	assert.Equal(t, pace{Before: 2, Refused: 1}, g.pace())
}

func TestRelayDelaysBothWays(t *testing.T) {
	echo, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer echo.Close()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	relay, err := startRelay(t.Context(), echo.Addr().String(), roundTrip/2)
	require.NoError(t, err)
	defer relay.Close()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", relay.Addr().String())
	require.NoError(t, err)
	defer conn.Close()

	began, reply := time.Now(), make([]byte, 4)
	_, err = conn.Write([]byte("ping"))
	require.NoError(t, err)
	_, err = io.ReadFull(conn, reply)
	require.NoError(t, err)
	assert.Equal(t, "ping", string(reply))
	assert.GreaterOrEqual(t, time.Since(began), roundTrip)
}
