package jmes

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/pkg/api"
)

func hold(t *testing.T, text string, dialect Dialect) (bool, error) {
	t.Helper()
	var spec api.Conditions
	require.NoError(t, yaml.Unmarshal([]byte(text), &spec), text)
	conditions, err := CompileConditions(&spec, dialect)
	if err != nil {
		return false, err
	}
	return conditions.Hold(t.Context(), newScope(t))
}

func TestOperators(t *testing.T) {
	// Each case is a key and a value, split by a semicolon.
	for operator, cases := range map[string]struct{ hold, fail []string }{
		"Equals": {
			[]string{`true; true`, `3; "3"`, `3; 3.0`, `{a: [1]}; {a: [1]}`, `1h; 60m`, `1m; 60`, `"1.0"; "1"`, `1Gi; 1024Mi`, `web; "w*"`},
			[]string{`true; "true"`, `"3"; 3`, `"123"; "1*"`, `"w*"; web`, `[1]; [1, 2]`, `a; null`},
		},
		"NotEquals":                   {[]string{`a; b`, `"3"; 3`, `a; null`}, []string{`web; "w*"`, `1h; 60m`}},
		"GreaterThan":                 {[]string{`2; 1`, `"10"; 9`, `2h; 90m`, `1Gi; 1G`, `1.10.0; 1.9.0`}, []string{`1; 1`, `1Gi; 5`, `v2.0.0; v1.0.0`, `b; a`, `true; false`}},
		"GreaterThanOrEquals":         {[]string{`1; 1`, `1h; 3600`}, []string{`1; 1.5`}},
		"LessThan":                    {[]string{`1; "2"`, `59; 1m`}, []string{`1; 1`, `[1]; 2`}},
		"LessThanOrEquals":            {[]string{`1Ki; "1024"`}, []string{`2; 1`}},
		"DurationGreaterThan":         {[]string{`1h; 60`, `61; 60`}, []string{`1d; 1`, `1m; 60`}},
		"DurationGreaterThanOrEquals": {[]string{`1m; 60`}, []string{`59; 1m`}},
		"DurationLessThan":            {[]string{`59; 1m`}, []string{`60; 1m`}},
		"DurationLessThanOrEquals":    {[]string{`60; 1m`}, []string{`61; 1m`}},
		"AnyIn": {
			[]string{`a; [a, b]`, `[c, a]; [a]`, `"a*"; [ab]`, `ab; "a*"`, `5; 1-10`, `[3Gi, 1Gi]; 1Gi-2Gi`, `a; '["a"]'`, `[1]; 1`, `1; ["1"]`},
			[]string{`[]; [a]`, `c; [a]`, `{a: b}; [a]`, `ab; '["a*"]'`, `4; "5"`, `1; 1`, `a; null`},
		},
		"AllIn":    {[]string{`[a, b]; [a, b, c]`, `[]; [a]`, `[1, 10]; 1-10`}, []string{`[a, d]; [a]`, `[1]; 1`}},
		"AnyNotIn": {[]string{`[a, d]; [a]`, `11; 1-10`, `a; b`}, []string{`[a]; ["*"]`, `[]; [a]`, `4; "5"`, `a; {}`}},
		"AllNotIn": {[]string{`[c, d]; [a]`, `[]; [a]`}, []string{`[a, d]; [a]`, `a; null`}},
		"In":       {[]string{`a; [a]`, `ab; "a*"`, `[a]; [a, b]`, `[1, {}]; ["1", "{}"]`}, []string{`a; b`, `5; 1-10`, `[ab]; ["a*"]`, `[a, c]; [a]`}},
		"NotIn":    {[]string{`c; [a]`, `c; '["a"]'`, `[a, 1]; [a]`}, []string{`a; b`, `a; [a]`, `[a]; [a, b]`}},
	} {
		check := func(pair string, want bool) {
			key, value, _ := strings.Cut(pair, ";")
			got, err := hold(t, `{all: [{key: `+key+`, operator: `+operator+`, value: `+value+`}]}`, RuleDialect)
			require.NoError(t, err)
			assert.Equal(t, want, got, "%s %s", operator, pair)
		}
		for _, pair := range cases.hold {
			check(pair, true)
		}
		for _, pair := range append(cases.fail, `"{{ none }}"; [a]`, `null; null`) {
			check(pair, false)
		}
	}
}

func TestConditionsStopEarlyInTheirDialectsOrder(t *testing.T) {
	const (
		yes    = `{key: a, operator: Equals, value: a}`
		no     = `{key: a, operator: Equals, value: b}`
		broken = `{key: "{{ nope }}", operator: Equals, value: a}`
	)
	for text, want := range map[string][2]string{
		`{}`:        {"true", "true"},
		`{any: []}`: {"false", "true"},
		`{any: [` + no + `, ` + yes + `, ` + broken + `]}`: {"true", "true"},
		`{all: [` + yes + `, ` + no + `, ` + broken + `]}`: {"false", "false"},
		`{any: [` + no + `], all: [` + broken + `]}`:       {"false", "error"},
		`{any: [` + broken + `], all: [` + no + `]}`:       {"error", "false"},
		`{all: [{key: a, operator: In, value: [a]}]}`:      {"true", "error"},
	} {
		for _, dialect := range []Dialect{RuleDialect, CleanupDialect} {
			got, err := hold(t, text, dialect)
			assert.Equal(t, want[dialect] == "true", got, text)
			assert.Equal(t, want[dialect] == "error", err != nil, text)
		}
	}
}
