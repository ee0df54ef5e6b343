package plan

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/pkg/terminal"
)

// shownEach is how many problems of a rule, and causes of a change, the text has. JSON has them all.
const shownEach = 5

var styles = map[Action]struct {
	sign   string
	colour terminal.Colour
}{
	Create: {"+", terminal.Green}, Recreate: {"±", terminal.Red}, Update: {"~", terminal.Yellow},
	Release: {"<", terminal.Cyan}, Mark: {"=", terminal.Faint}, Delete: {"-", terminal.Red},
}

// WriteText writes the plan for people.
func (p *Plan) WriteText(out *terminal.Writer) error {
	out.Line(terminal.Faint, "Controller: %s", p.Controller)
	var last Change
	for change := range p.Changes() {
		rule := change.Causes[0].Rule
		if last.Causes == nil || last.Causes[0].Rule != rule {
			out.Heading(rule.String())
			last.Diff = ""
		}
		writeChange(out, change, change.Diff != "" && change.Diff == last.Diff)
		last = change
	}
	p.writeProblems(out)
	out.List("Notes", p.Notes)
	out.Heading(p.summarize())
	return out.Flush()
}

func writeChange(out *terminal.Writer, change Change, repeats bool) {
	style, first := styles[change.Action], change.Causes[0]
	name := strings.Trim(change.Namespace+"/"+change.Name+"/"+change.Subresource, "/")
	remark := ""
	if change.Action == Mark {
		remark = " (only its record or labels change)"
	} else if repeats {
		remark = " (same diff)"
	}
	out.Line(style.colour, "  %s %s %s %s: %s%s", style.sign, change.Action, change.Kind, name, first.Reason, remark)
	for i, cause := range change.Causes[1:] {
		if i+1 == shownEach {
			out.Line(style.colour, "    and %d more", len(change.Causes)-shownEach)
			break
		}
		if cause.Rule == first.Rule {
			out.Line(style.colour, "    and %s", cause.Reason)
		} else {
			out.Line(style.colour, "    and by %s: %s", cause.Rule, cause.Reason)
		}
	}
	if repeats {
		return
	}
	colours := map[byte]terminal.Colour{'+': terminal.Green, '-': terminal.Red, '@': terminal.Faint}
	for line := range strings.Lines(change.Diff) {
		if line[0] != '@' || change.Action == Update {
			out.Line(colours[line[0]], "      %s", strings.TrimSuffix(line, "\n"))
		}
	}
}

func (p *Plan) writeProblems(out *terminal.Writer) {
	counts := map[Rule]int{}
	for i, problem := range p.Problems {
		if counts[problem.Rule]++; counts[problem.Rule] == 1 {
			out.Heading("Problems of " + problem.String())
		}
		if count := counts[problem.Rule]; count <= shownEach {
			out.Line(terminal.Red, "  ! %s", strings.TrimPrefix(problem.Trigger+": "+problem.Message, ": "))
		} else if i+1 == len(p.Problems) || p.Problems[i+1].Rule != problem.Rule {
			out.Line(terminal.Red, "  ! and %d more, which -o json lists", count-shownEach)
		}
	}
}

func (p *Plan) summarize() string {
	var parts []string
	for _, action := range actions {
		if count := p.Summary[action]; count > 0 {
			parts = append(parts, fmt.Sprintf("%d to %s", count, action))
		}
	}
	summary := "No changes."
	if len(parts) > 0 {
		summary = "Plan: " + strings.Join(parts, ", ") + "."
	}
	if len(p.Problems) > 0 {
		summary += fmt.Sprintf(" Problems: %d.", len(p.Problems))
	}
	return summary
}

// WriteJSON writes the plan with its changes, which it never holds all at once.
func (p *Plan) WriteJSON(to io.Writer) error {
	out := bufio.NewWriter(to)
	head, err := json.MarshalIndent(p, "", "  ")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s,\n  \"changes\": [", bytes.TrimSuffix(head, []byte("\n}")))
	separator := ""
	for change := range p.Changes() {
		text, err := json.MarshalIndent(change, "    ", "  ")
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n    %s", separator, text)
		separator = ","
	}
	fmt.Fprint(out, "\n  ]\n}\n")
	return out.Flush()
}

// WriteYAML is WriteJSON in YAML.
func (p *Plan) WriteYAML(to io.Writer) error {
	out := bufio.NewWriter(to)
	head, err := yaml.Marshal(p)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%schanges:\n", head)
	if p.Empty() {
		fmt.Fprintln(out, "  []")
	}
	for change := range p.Changes() {
		text, err := yaml.Marshal([]Change{change})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s", text)
	}
	return out.Flush()
}
