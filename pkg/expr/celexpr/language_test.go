package celexpr_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/understudy/understudy/pkg/expr/celexpr"
	"github.com/understudy/understudy/pkg/policy"
)

func TestReadyMadeLibrariesWork(t *testing.T) {
	for _, dialect := range []celexpr.Dialect{generating, mutating, deleting} {
		newFixture(t, dialect).holds(
			`1 < 1.5 && 7 / 2 == 3 && -(1) != 1 && !false && "a" + "b" == "ab" && [1] + [2] == [1, 2]`,
			`"a" in object.metadata.labels && object.metadata.name in ["shop"] && object.metadata.name.startsWith("sh")`,
			`object.?nothing.or(optional.of(dyn(1))).value() == 1 && object.?nothing.orValue(2) == 2 && object.secret.orValue("x") == "marker"`,
			`object.?secret.optMap(s, s.size()).hasValue() && [?object.?nothing].size() == 0 && {?"a": object.?nothing}.size() == 0`,
			`cel.bind(x, [3, 1, 2], x.sort() == [1, 2, 3] && x.sortBy(n, -n) == [3, 2, 1] && x.sum() == 6 && x.max() == 3)`,
			`cel.bind(unused, object.nothing, true)`,
			`[[1], [1, 2]].flatten().distinct().reverse() == [2, 1] && lists.range(3).slice(1, 3) == [1, 2] && [1, 2].indexOf(2) == 1`,
			`[1, 2].exists_one(n, n == 2) && [1, 2].filter(n, n > 1) == [2] && [0, 1].exists(n, 1 / n == 1)`,
			`base64.encode(b"v") == "dg==" && string(base64.decode("dg==")) == "v" && math.greatest(1, 2) == 2 && math.round(1.5) == 2.0`,
			`sets.contains([1, 2], [1]) && "a,b".split(",").join("-").upperAscii() == "A-B" && "%s=%d".format(["a", 1]) == "a=1"`,
			`"aba".replace("a", "c") == "cbc" && "aba".replace("a", "c", 1) == "cba" && "abc".substring(1).indexOf("c") == 1`,
			`"a1".matches("^a\\d$") && matches("a", object.secret) == false && "a12".find("\\d+") == "12" && "1 2".findAll("\\d") == ["1", "2"]`,
			`regex.replace("ab", "(a)", "\\1\\1") == "aab" && regex.extract("a1", "\\d").value() == "1"`,
			`cidr("192.0.2.0/24").containsIP("192.0.2.1") && ip("192.0.2.1").family() == 4 && url("https://a.test/b").getHost() == "a.test"`,
			`quantity("1Gi").isGreaterThan(quantity("1G")) && semver("1.2.3").minor() == 2 && !format.dns1123Label().validate("a").hasValue()`,
			`timestamp("2026-03-01T12:00:00Z").getHours() == 12 && duration("90m").getHours() == 1 && type(object.big) == int`,
		)
	}
}

func TestKyvernoFunctions(t *testing.T) {
	newFixture(t, mutating).holds(
		`hash.md5("abc") == md5("abc") && sha1("abc").startsWith("a9993e") && hash.sha256("abc").startsWith("ba7816")`,
		`math.round(3.14159, 2) == 3.14`,
		`time.now() == timestamp("2026-03-01T12:00:00Z") && time.toCron(time.truncate(time.now() + duration("90m"), duration("1h"))) == "0 13 1 3 0"`,
		`type(json.unmarshal('{"a": 1}').a) == double && yaml.parse("a: [x]").a[0] == "x" && json.unmarshal("9007199254740993") == object.big`,
		`json.marshal({"b": 1, "a": 2}) == '{"a":2,"b":1}'`,
		`random().matches("^[0-9a-z]{8}$") && random.random("[A-F]{3}").matches("^[A-F]{3}$")`,
		`listObjToMap([{"k": "a"}], [{"v": 1}], "k", "v") == {"a": 1}`,
		`gzip.decompress(gzip.compress("text")) == "text"`,
		`image("nginx").registry() == "index.docker.io" && image("a.test/b/c:v1").repository() == "b/c" && parseImageReference("app:v1").tag() == "v1"`,
		`isImage("app") && !isImage("a b") && !image("app").containsDigest() && image("app").identifier() == "latest"`,
		`parseServiceAccount("system:serviceaccount:team:robot").Namespace == "team" && user.parseServiceAccount("alice").Name == ""`,
		`jsonpatch.escapeKey("a/b") == "a~1b"`,
	)
}

func TestLoopsOverMapsGoBySortedKeys(t *testing.T) {
	f := newFixture(t, mutating)
	for range 20 {
		f.holds(
			`object.metadata.labels.map(key, key).join() == "abcde"`,
			`object.metadata.labels.transformList(key, value, value).join() == "12345"`,
			`object.metadata.labels.transformMap(key, value, key).filter(key, key != "c").join() == "abde"`,
			`{3: 0, 1: 0, 2: 0}.map(key, key) == [1, 2, 3]`,
		)
	}
}

func TestResultsBecomeJSONWithExactIntegers(t *testing.T) {
	value, err := newFixture(t, generating).eval(`[object.big, 2.0, 0.5, 3u, b"v", null, duration("1m"), time.now(), optional.of("x"), {"a": [true]}]`)
	require.NoError(t, err)
	assert.Equal(t, []any{
		int64(9007199254740993), int64(2), 0.5, int64(3), "dg==", nil, "60s", "2026-03-01T12:00:00Z", "x", map[string]any{"a": []any{true}},
	}, value)
}

func TestCompileErrorsNameTheFieldAndTheCause(t *testing.T) {
	for _, c := range []struct {
		dialect      celexpr.Dialect
		source, want string
	}{
		{generating, " ", "the expression is empty"},
		{generating, "true &&\n nothing", "line 2, column 2: undeclared reference to 'nothing'"},
		{generating, "object.enabled", "must have the type bool, not dyn"},
		{generating, "variables.nothing", "undefined field 'nothing'"},
		{generating, "request.usrInfo == null", "undefined field 'usrInfo'"},
		{generating, "Object{} != null", "undeclared reference"},
		{deleting, `generator.Apply("a", [])`, "undeclared reference"},
		{deleting, `[1, "a"] == []`, "expected type"},
		{deleting, `[?object.a] == []`, "compiler fails"},
		{tenant, `generator.Apply("other", [])`, "no matching overload"},
		{tenant, `resource.Get("v1", "secrets", "other", "a") != null`, "no matching overload"},
	} {
		_, err := newFixture(t, c.dialect).Compile("spec.field", c.source, celexpr.Bool)
		require.ErrorContains(t, err, "spec.field: ", c.source)
		require.ErrorContains(t, err, c.want, c.source)
	}
}

func TestErrorsNeverRepeatData(t *testing.T) {
	f := newFixture(t, mutating, `inner = int(object.secret)`)
	for _, source := range []string{
		`variables.inner`, `object[object.secret]`, `object.secret.field`, `[1][object.secret]`, `object.secret.map(x, x)`,
		`double(object.secret)`, `bool(object.secret)`, `timestamp(object.secret)`, `duration(object.secret)`, `object.secret + 1`,
		`time.now().getHours(object.secret)`, `"a".matches(object.secret + "(")`, `"a".find(object.secret + "(")`,
		`regex.replace("a", object.secret + "(", "")`, `regex.replace("a", "a", object.secret + "\\9")`,
		`ip(object.secret)`, `cidr(object.secret)`, `url(object.secret)`, `quantity(object.secret)`, `semver(object.secret)`,
		`"%d".format([object.secret])`, `(object.secret + "%").format([])`, `base64.decode(object.secret + "!")`,
		`json.unmarshal(object.secret)`, `yaml.parse("a: *" + object.secret)`, `x509.decode(object.secret)`, `image(object.secret + " ")`,
		`[1, 2].transformMapEntry(i, n, {object.secret: n})`, `object.secret ? 1 : 2`, `object.secret && true`, `{object.secret: 1}["a"]`,
		`resource.List("v1", "secrets", "", {"a": object.secret + " "})`, `resource.Get("a/b/" + object.secret, "c", "d", "e")`,
		`hash.md5(dyn([object.secret]))`, `{dyn([object.secret]): 1}`,
	} {
		_, err := f.eval(source)
		require.Error(t, err, source)
		assert.NotContains(t, err.Error(), "marker", source)
	}
	_, err := f.eval(`object.spec.replicas`)
	require.EqualError(t, err, "field: no such key: spec")
}

func TestVariablesAreLazyAndWorkedOutOnce(t *testing.T) {
	f := newFixture(t, generating, `broken = object.nothing`, `source = resource.Get("v1", "secrets", "shared", "a")`,
		`name = variables.source.metadata.name`, `drawn = random()`)
	f.holds(`variables.name + variables.source.metadata.name == "aa" && variables.drawn == variables.drawn`)
	assert.Equal(t, 1, f.world.Reads())
	_, err := f.eval(`variables.broken`)
	require.EqualError(t, err, "field: spec.variables[0] (broken): no such key: nothing")
}

func TestVariableThatReachesItselfFails(t *testing.T) {
	_, err := newFixture(t, generating, `loop = dyn(variables).loop`).eval(`variables.loop`)
	require.ErrorContains(t, err, "depends on itself")
}

func TestFalseConditionOutweighsAFailedOne(t *testing.T) {
	f := newFixture(t, generating)
	holds := func(last string) (bool, error) {
		conditions, err := f.Conditions("conditions", []admissionregistrationv1.MatchCondition{
			{Name: "broken", Expression: `object.nothing == 1`}, {Name: "last", Expression: last},
		})
		require.NoError(t, err)
		return f.evaluation().Holds(conditions)
	}
	held, err := holds("false")
	require.NoError(t, err)
	assert.False(t, held)
	held, err = holds("true")
	require.ErrorContains(t, err, "conditions[0] (broken)")
	assert.False(t, held)
}

func TestUsageFollowsWhatIsSelected(t *testing.T) {
	const identity, body = policy.TriggerIdentity, policy.TriggerIdentity | policy.Body
	f := newFixture(t, generating, `unused = request.userInfo`, `spec = object.spec`, `outer = variables.spec`)
	for source, want := range map[string]policy.Reads{
		`"object.spec"`:                   0,
		`object.metadata.labels.a`:        identity,
		`object.?metadata["name"]`:        identity,
		`object != null`:                  identity,
		`request.object.metadata.name`:    identity,
		`[object]`:                        body,
		`has(object.spec)`:                body,
		`object[object.metadata.name]`:    body,
		`variables.outer`:                 body,
		`request.operation`:               policy.Operation,
		`request.userInfo.username`:       policy.Username,
		`request.userInfo.groups`:         policy.Groups,
		`request.options`:                 policy.Details,
		`oldObject.metadata.name`:         identity | policy.OldObject,
		`namespaceObject.metadata.labels`: identity | policy.NamespaceLabels,
		`random() + string(time.now())`:   policy.Chance,
	} {
		assert.Equal(t, want, f.program(source).Usage.Reads(), source)
	}
}
