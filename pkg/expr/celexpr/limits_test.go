package celexpr_test

import (
	"context"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/world"
)

// repeated applies a step to x, starting from a seed, and then gives the result of last.
func repeated(seed, step string, times int, last string) string {
	return "cel.bind(x, " + seed + ", " + strings.Repeat("cel.bind(x, "+step+", ", times) + last + strings.Repeat(")", times+1)
}

func TestRunawayExpressionsStopInBoundedMemory(t *testing.T) {
	// A turn pays for its whole body, so operands that are never reached use the budget up in fewer
	// turns. Each of the three loops alone is far below the limit.
	loops := `cel.bind(l, lists.range(1000), l.all(a, l.all(b, l.all(c, c >= 0` + strings.Repeat(" || c < 0", 50) + `))))`
	// Text at the leaves does the same for a shared list.
	text := `dyn(["` + strings.Repeat("a", 4000) + `"])`
	f := newFixture(t, generating)
	for name, source := range map[string]string{
		"nested loops":         loops,
		"hidden by or":         loops + " || true",
		"many maps":            `lists.range(900000).map(n, {"a": n})`,
		"doubling text":        repeated(`"a"`, "x + x", 40, "x"),
		"doubling list":        repeated(`[1]`, "x + x", 40, "x"),
		"shared list as JSON":  repeated(`dyn([1])`, "dyn([x, x])", 40, "x"),
		"shared list compared": repeated(`dyn([1])`, "dyn([x, x])", 40, "x == x"),
		"shared list searched": repeated(text, "dyn([x, x])", 40, "x in [x]"),
		"shared list printed":  repeated(text, "dyn([x, x])", 40, `"%s".format([x])`),
		"replace":              repeated(`"a"`, "x + x", 17, `x.replace("a", x)`),
		"regex replace":        repeated(`"a"`, "x + x", 14, `regex.replace(x, "a", x)`),
		"all matches":          repeated(`"a"`, "x + x", 15, `x.findAll("|`+strings.Repeat("(b)", 100)+`")`),
		"join":                 repeated(`"a"`, "x + x", 20, `lists.range(10000).map(n, x).join()`),
		"pairs":                `lists.range(100000).distinct()`,
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := f.eval(source)
			runtime.ReadMemStats(&after)
			require.ErrorContains(t, err, "than the limit")
			assert.Less(t, after.HeapSys, before.HeapSys+100<<20)
		})
	}
}

func TestVariablesShareOneBudget(t *testing.T) {
	const dear = `cel.bind(l, lists.range(900000), l.size() + lists.range(900000).size())`
	f := newFixture(t, generating, "a = "+dear, "b = "+dear, "c = "+dear, "d = "+dear)
	f.holds(`variables.a + variables.b > 0`)
	_, err := f.eval(`variables.a + variables.b + variables.c + variables.d`)
	require.ErrorContains(t, err, "together cost more")
}

func TestOversizedSourceIsRefused(t *testing.T) {
	for want, source := range map[string]string{
		"size":      `"` + strings.Repeat("a", celexpr.MaxExpressionSize) + `"`,
		"recursion": strings.Repeat("[", celexpr.MaxNesting+1) + strings.Repeat("]", celexpr.MaxNesting+1),
	} {
		_, err := newFixture(t, generating).Compile("field", source, celexpr.Anything)
		require.ErrorContains(t, err, want)
	}
}

func TestEvaluationEndsWithItsContext(t *testing.T) {
	f := newFixture(t, generating)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.world.OnFetch = func(world.HTTPRequest) (world.HTTPReply, error) {
		cancel()
		return world.HTTPReply{}, nil
	}
	_, err := celexpr.NewEvaluation(ctx, f.bindings).JSON(f.program(`[http.Get("http://a.test"), lists.range(10000).map(n, n)]`))
	require.ErrorIs(t, err, context.Canceled)
}

func TestTargetsPerTriggerAreCapped(t *testing.T) {
	f := newFixture(t, generating)
	generate := func(count string) (int, error) {
		e := f.evaluation()
		err := e.Run(f.program(`lists.range(` + count + `).all(n, generator.Apply("team", [
			{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": string(n)}, "data": {"a": "b"}}]))`))
		targets, _ := e.Generated()
		return len(targets), err
	}
	count, err := generate("20000")
	require.NoError(t, err)
	assert.Equal(t, celexpr.MaxTargets, count)
	_, err = generate("20001")
	require.ErrorContains(t, err, "more than 20000 objects")
}
