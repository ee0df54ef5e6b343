package celexpr_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/world/worldtest"
)

// fixture compiles and runs expressions as one policy would. Its object holds the value "marker",
// which stands for a secret.
type fixture struct {
	*celexpr.Compiler
	t        testing.TB
	world    *worldtest.World
	bindings celexpr.Bindings
}

// newFixture takes variables as "name = expression".
func newFixture(t testing.TB, dialect celexpr.Dialect, variables ...string) *fixture {
	compiler, err := celexpr.NewCompiler(celexpr.Options{Dialect: dialect})
	require.NoError(t, err)
	var declared []admissionregistrationv1.Variable
	for _, variable := range variables {
		name, expression, _ := strings.Cut(variable, " = ")
		declared = append(declared, admissionregistrationv1.Variable{Name: name, Expression: expression})
	}
	compiled, err := compiler.Declare(declared)
	require.NoError(t, err)
	f := &fixture{Compiler: compiler, t: t, world: worldtest.New(
		worldtest.Object(t, `{apiVersion: v1, kind: Secret, data: {key: dg==}, metadata: {namespace: shared, name: a, resourceVersion: "7",
			labels: {copy: "yes"}, ownerReferences: [{kind: Certificate, name: a}]}}`),
		worldtest.Object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: shared, name: b, resourceVersion: "8"}}`),
		worldtest.Object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: team, name: own, resourceVersion: "9"}}`),
	)}
	f.bindings = celexpr.Bindings{World: f.world, Variables: compiled, Object: worldtest.Object(t,
		`{metadata: {name: shop, labels: {d: "4", b: "2", a: "1", e: "5", c: "3"}}, secret: marker, big: 9007199254740993, text: "(( 1 ))"}`).Object}
	if dialect.Namespaced {
		f.bindings.Namespace = "team"
	}
	return f
}

func (f *fixture) evaluation() *celexpr.Evaluation {
	return celexpr.NewEvaluation(f.t.Context(), f.bindings)
}

func (f *fixture) program(source string) *celexpr.Program {
	f.t.Helper()
	program, err := f.Compile("field", source, celexpr.Anything)
	require.NoError(f.t, err, source)
	return program
}

func (f *fixture) eval(source string) (any, error) {
	f.t.Helper()
	return f.evaluation().JSON(f.program(source))
}

// holds requires each expression to be true.
func (f *fixture) holds(sources ...string) {
	f.t.Helper()
	for _, source := range sources {
		value, err := f.eval(source)
		require.NoError(f.t, err, source)
		require.Equal(f.t, true, value, source)
	}
}

var (
	generating = celexpr.Dialect{Family: celexpr.Generating}
	mutating   = celexpr.Dialect{Family: celexpr.Mutating}
	deleting   = celexpr.Dialect{Family: celexpr.Deleting}
	tenant     = celexpr.Dialect{Family: celexpr.Generating, Namespaced: true}
)
