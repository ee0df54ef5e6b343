package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"time"
)

// results is what results.json holds.
type results struct {
	Runs []runInfo `json:"runs"`
	Rows []*row    `json:"rows"`
}

// runInfo says how and where some of the rows were measured.
type runInfo struct {
	Began      time.Time `json:"began"`
	Arguments  []string  `json:"arguments"`
	Processor  string    `json:"processor"`
	Cores      int       `json:"cores"`
	Kubernetes string    `json:"kubernetes"`
}

type rowKey struct {
	Workload string `json:"workload"`
	Size     int    `json:"size"`
	Reports  bool   `json:"reports"`
}

// row has every side's runs of one workload, all from one run of the program.
type row struct {
	rowKey
	About    string          `json:"about"`
	Sides    map[side]series `json:"sides"`
	Verdicts []verdict       `json:"verdicts"`
}

var (
	processorModel = regexp.MustCompile(`model name\s*: (.*)`)
	// folder matches the part of a path that only means something on one machine.
	folder = regexp.MustCompile(`/[^,=]*/`)
)

func describeRun(kubernetes string) runInfo {
	info := runInfo{
		Began: time.Now().UTC().Truncate(time.Second), Processor: runtime.GOARCH, Cores: runtime.NumCPU(), Kubernetes: kubernetes,
		Arguments: mapped(os.Args[1:], func(argument string) string { return folder.ReplaceAllString(argument, ".../") }),
	}
	if cpus, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if model := processorModel.FindSubmatch(cpus); model != nil {
			info.Processor = string(model[1])
		}
	}
	return info
}

func (r *results) index(key rowKey) int {
	return slices.IndexFunc(r.Rows, func(candidate *row) bool { return candidate.rowKey == key })
}

// add records a sample and judges its row again.
func (r *results) add(key rowKey, w workload, who side, s sample) {
	if r.index(key) < 0 {
		r.Rows = append(r.Rows, &row{rowKey: key, About: w.about, Sides: map[side]series{}})
	}
	changed := r.Rows[r.index(key)]
	changed.Sides[who] = append(changed.Sides[who], s)
	changed.Verdicts = nil
	if changed.Sides[ours].failure() != "" || changed.Sides[oursBeside].failure() != "" {
		changed.Verdicts = []verdict{{Target: "finishes with the right results", Measured: "failed"}}
	}
	for _, judge := range w.targets {
		if v, known := judge(changed); known {
			changed.Verdicts = append(changed.Verdicts, v)
		}
	}
}

// ratio is a side's median time over the floor's.
func (r *row) ratio(who side) (ratio float64, known bool) {
	if !r.Sides[who].usable() || !r.Sides[floor].usable() || r.Sides[floor].median(seconds) == 0 {
		return 0, false
	}
	return r.Sides[who].median(seconds) / r.Sides[floor].median(seconds), true
}

// loadResults joins files. A row replaces, whole, that of an earlier file.
func loadResults(paths []string) (*results, error) {
	var merged results
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var part results
		if err := json.Unmarshal(content, &part); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		merged.Runs = append(merged.Runs, part.Runs...)
		for _, next := range part.Rows {
			if i := merged.index(next.rowKey); i >= 0 {
				merged.Rows[i] = next
			} else {
				merged.Rows = append(merged.Rows, next)
			}
		}
	}
	return &merged, nil
}

func (r *results) save(dir string) error {
	content, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "results")
	return errors.Join(
		os.WriteFile(path+".json", append(content, '\n'), 0o644),
		os.WriteFile(path+".md", []byte(r.markdown()), 0o644),
		os.WriteFile(path+".svg", []byte(r.chart()), 0o644))
}
