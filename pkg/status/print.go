package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/terminal"
)

const none = "-"

var colours = map[State]terminal.Colour{
	Waiting: terminal.Yellow, Failing: terminal.Red, Invalid: terminal.Red, Idle: terminal.Yellow, Paused: terminal.Yellow, Gone: terminal.Faint,
}

type column struct {
	title string
	wide  bool
	cell  func(*Rule) string
}

func (s *Status) columns(now time.Time) []column {
	span := func(from, to time.Time) string {
		if from.IsZero() || to.IsZero() {
			return ""
		}
		return duration.HumanDuration(max(to.Sub(from), 0))
	}
	generated := func(r *Rule, count int) string {
		if r.Type == Mutate || r.Type == Delete {
			return ""
		}
		return strconv.Itoa(count)
	}
	return []column{
		{"NAMESPACE", !slices.ContainsFunc(s.Rules, func(r *Rule) bool { return r.Namespace != "" }), func(r *Rule) string { return r.Namespace }},
		{"POLICY", false, func(r *Rule) string { return strings.ToLower(r.PolicyKind) + "/" + r.Policy }},
		{"RULE", false, func(r *Rule) string { return r.Rule }},
		{"TYPE", true, func(r *Rule) string { return string(r.Type) }},
		{"STATE", false, func(r *Rule) string { return string(r.State) }},
		{"TARGETS", false, func(r *Rule) string { return generated(r, r.Targets) }},
		{"INHERITED", true, func(r *Rule) string { return generated(r, r.Inherited) }},
		{"WAITING", false, func(r *Rule) string { return strconv.Itoa(r.Waiting) }},
		{"FAILING", false, func(r *Rule) string { return strconv.Itoa(r.Failing) }},
		{"OWED", true, func(r *Rule) string { return strconv.Itoa(r.Owed) }},
		{"OLDEST", false, func(r *Rule) string { return span(r.Oldest, now) }},
		{"LAST-RUN", true, func(r *Rule) string { return span(r.LastRun, now) }},
		{"NEXT-RUN", true, func(r *Rule) string { return span(now, r.NextRun) }},
	}
}

// WriteText writes a table, and under it the causes and the rights that are missing.
func (s *Status) WriteText(out *terminal.Writer, wide bool) error {
	now := time.Now()
	out.Line(terminal.Faint, "Controller: %s", s.Controller)
	for _, lease := range s.Leases {
		switch {
		case lease.Live:
			out.Line(terminal.Faint, "Leader of %s: %s", lease.Name, lease.Holder)
		case lease.Renewed.IsZero():
			out.Line(terminal.Red, "No live leader of %s: none has ever held its Lease", lease.Name)
		default:
			out.Line(terminal.Red, "No live leader of %s: its Lease was last renewed %s ago", lease.Name, duration.HumanDuration(now.Sub(lease.Renewed)))
		}
	}
	if len(s.Rules) == 0 {
		out.Heading("No background rules found.")
	} else {
		s.writeTable(out, slices.DeleteFunc(s.columns(now), func(c column) bool { return c.wide && !wide }))
	}
	var causes []string
	for _, r := range s.Rules {
		if r.Cause != "" {
			name := catalog.RuleName{Policy: catalog.ID{Kind: r.PolicyKind, Namespace: r.Namespace, Name: r.Policy}, Rule: r.Rule}
			causes = append(causes, name.String()+": "+r.Cause)
		}
	}
	out.List("Causes", causes)
	out.List("Notes", s.Notes)
	if len(s.Grants) > 0 {
		out.Heading("The controller lacks rights. To grant them, apply:")
	}
	for _, grant := range s.Grants {
		text, err := yaml.Marshal(grant)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "---\n%s", text)
	}
	return out.Flush()
}

// writeTable aligns the columns first, because colour would count towards their widths.
func (s *Status) writeTable(out *terminal.Writer, columns []column) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	row := func(cell func(column) string) {
		var cells []string
		for _, c := range columns {
			cells = append(cells, terminal.Printable(cmp.Or(cell(c), none)))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row(func(c column) string { return c.title })
	for _, rule := range s.Rules {
		row(func(c column) string { return c.cell(rule) })
	}
	_ = table.Flush() // It writes to memory.
	lines := strings.Split(text.String(), "\n")
	out.Heading(lines[0])
	for i, rule := range s.Rules {
		out.Line(colours[rule.State], "%s", lines[i+1])
	}
}
