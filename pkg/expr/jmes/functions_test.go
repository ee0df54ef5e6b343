package jmes

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/world"
)

const (
	one = `'2026-03-01T01:00:00Z'`
	two = `'2026-03-01T02:00:00Z'`
)

var functionValues = map[string]string{
	`contains(numbers, ~1~)`: `true`, `contains(name, 'x')`: `false`, `length('né')`: `2`, `length(object)`: `2`,
	`keys(object)`: `[a, b.c]`, `values(object)`: `[1, 2]`, `items(object, 'k', 'v')`: `[{k: a, v: 1}, {k: b.c, v: 2}]`, `items([name], 'k', 'v')`: `[{k: 0, v: web}]`,
	`label_match({a: ~1~}, object)`: `true`, `label_match(object, {a: ~1~})`: `false`, `label_match(~{}~, object)`: `true`,
	`lookup(object, key)`: `2`, `lookup(numbers, index)`: `1`, `lookup(numbers, ~-1~)`: `null`, `lookup(object, name)`: `null`,
	`map(&ports[0], pods)`: `[1, 3, null]`, `merge(object, {a: name})`: `{a: web, b.c: 2}`, `not_null(none, empty)`: `""`,
	`max(numbers)`: `3`, `min(pods[].name)`: `a`, `max(~[]~)`: `null`, `max_by(pods, &size).name`: `c`, `min_by(pods, &size).name`: `b`,
	`sort(numbers)`: `[1, 2, 3]`, `sort_by(pods, &size)[].name`: `[b, a, c]`, `reverse(numbers)`: `[2, 1, 3]`, `reverse('né')`: `én`,
	`object_from_lists(['a', 'b'], [count])`: `{a: 3, b: null}`, `to_array(name)`: `[web]`, `type(count)`: `number`,

	`compare('a', 'b')`: `-1`, `equal_fold('A', 'a')`: `true`, `starts_with(name, 'w')`: `true`, `ends_with(name, 'w')`: `false`,
	`to_upper(name)`: `WEB`, `to_lower('A')`: `a`, `trim('-_a-', '_-')`: `a`, `trim_prefix(name, 'w')`: `eb`,
	`truncate('néon', ~2~)`: `né`, `truncate(name, ~-1~)`: `""`, `split('a,b', ',')`: `[a, b]`, `join('-', pods[].name)`: `a-b-c`,
	`replace('aaa', 'a', 'b', ~2~)`: `bba`, `replace('aaa', 'a', 'b', ~-1~)`: `bbb`, `replace_all('aa', 'a', 'b')`: `bb`,
	`regex_match('\d', count)`: `true`, `regex_replace_all('w(.)', name, '${1}!')`: `e!b`, `regex_replace_all_literal('w(.)', name, '$1')`: `$1b`,
	`pattern_match('w*', name)`: `true`, `to_boolean('TRUE')`: `true`, `to_string(numbers)`: `"[3,1,2]"`, `path_canonicalize('/a/../b//c')`: `/b/c`,
	`regex_match('^[a-f]{8}$', random('[a-f]{8}'))`: `true`,

	`abs(~-2~)`: `2`, `ceil(~1.2~)`: `2`, `floor(~1.8~)`: `1`, `avg(numbers)`: `2`, `round(~-2.5~, ~0~)`: `-3`, `round(~1.256~, ~2~)`: `1.26`,
	`to_number('1.5')`: `1.5`, `to_number(name)`: `null`, `sum(numbers)`: `6`, `sum(['1Gi', '512Mi'])`: `1536Mi`,
	`add('1h', '30s')`: `1h0m30s`, `add('5m', '5m')`: `10m`, `add('3', '4')`: `"7"`, `subtract(count, ~0.5~)`: `2.5`, `subtract('1Gi', '1Mi')`: `1023Mi`,
	`multiply(count, '1Ki')`: `3Ki`, `multiply('1h', ~1.5~)`: `1h30m0s`, `divide(count, ~2~)`: `1.5`, `divide('1Gi', '512Mi')`: `2`,
	`divide('10', count)`: `"3"`, `divide('1h', '30s')`: `120`, `divide('1h', ~2~)`: `30m0s`, `modulo(~7~, count)`: `1`, `modulo('1h', '7s')`: `2s`, `modulo('5Ki', '2Ki')`: `1Ki`,

	`base64_encode(name)`: `d2Vi`, `base64_decode('d2Vi')`: `web`, `md5('')`: `d41d8cd98f00b204e9800998ecf8427e`,
	`sha1('')`: `da39a3ee5e6b4b0d3255bfef95601890afd80709`, `sha256('')`: `e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855`,
	`parse_json('{"a": 1}')`: `{a: 1}`, `parse_yaml('a: [1]')`: `{a: [1]}`, `image_normalize('nginx')`: `docker.io/nginx:latest`,
	`semver_compare('1.5.0', '>=1.2.0 <2.0.0')`: `true`, `semver_compare('v1.5.0', '>0.0.0')`: `false`,

	`time_now()`: `"2026-03-01T12:00:00Z"`, `time_now_utc()`: `"2026-03-01T12:00:00Z"`, `time_utc('2026-03-01T03:00:00+02:00')`: one,
	`time_add(` + one + `, '1h')`: two, `time_truncate('2026-03-01T01:59:00Z', '1h')`: one, `time_diff(` + two + `, ` + one + `)`: `-1h0m0s`,
	`time_since('', ` + one + `, '')`: `11h0m0s`, `time_since('15:04', '01:00', '01:30')`: `30m0s`,
	`time_before(` + one + `, ` + two + `)`: `true`, `time_after(` + one + `, ` + one + `)`: `false`, `time_between(` + one + `, ` + one + `, ` + two + `)`: `false`,
	`time_parse('2006-01-02 15h', '2026-03-01 01h')`: one, `time_parse('1', '60')`: `"1970-01-01T00:01:00Z"`, `time_to_cron('2026-03-01T03:04:00+02:00')`: `4 3 1 3 0`,
}

func TestFunctionsGiveTheirValues(t *testing.T) {
	assertValues(t, functionValues)
	called := strings.Join(slices.Collect(maps.Keys(functionValues)), " ") + " x509_decode( is_external_url("
	for name := range functions {
		assert.Regexp(t, `\b`+name+`\(`, called, "no test calls %s", name)
	}
}

func TestFunctionsRefuseOddArgumentsWithoutRepeatingThem(t *testing.T) {
	assertErrors(t, map[string]string{
		`merge(object, secret)`: "argument 2 must be object, not string", `sort([secret, count])`: "either numbers or strings",
		`join('', numbers)`: "it joins strings", `lookup(numbers, secret)`: "whole number", `object_from_lists([object], numbers)`: "a key is object",
		`to_boolean(secret)`: "neither", `regex_match(join('', [secret, '(']), name)`: "bad regular expression", `random('')`: "empty",
		`add(secret, count)`: "an operand is not", `add('1Gi', count)`: "cannot combine", `multiply('1h', '1h')`: "cannot combine",
		`divide(count, ~0~)`: "divisor is zero", `divide('1Gi', ~0~)`: "divisor is zero", `modulo(~1.5~, count)`: "whole numbers",
		`multiply(~1e308~, ~10~)`: "out of range", `sum(~[]~)`: "empty", `avg([secret])`: "averages numbers", `round(count, ~-1~)`: "not negative",
		`base64_decode(secret)`: "not base64", `parse_json(secret)`: "not valid JSON", `parse_yaml(join('', ['[', secret]))`: "not valid YAML",
		`semver_compare('1.0.0', secret)`: "not a range", `x509_decode(secret)`: "x509_decode()", `image_normalize(quote)`: "not a valid image",
		`time_utc(secret)`: "not an RFC 3339 time", `time_add(` + one + `, secret)`: "not a duration", `time_parse('1', secret)`: "count of seconds",
	})
}

func TestCertificateRequestsAreDecoded(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	require.NoError(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: "web"}}, key)
	require.NoError(t, err)
	scope := newScope(t)
	scope.fields["pem"] = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
	got, err := evaluate(t, scope, `x509_decode(pem).[Subject.CommonName, PublicKey.E]`)
	require.NoError(t, err)
	assert.Equal(t, []any{"web", float64(key.E)}, got)
}

// hosts is a world that resolves names from a table.
type hosts struct {
	world.Reader
	addresses map[string]string
}

func (h hosts) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	if address, found := h.addresses[host]; found {
		return []netip.Addr{netip.MustParseAddr(address)}, nil
	}
	return nil, errors.New("no such host: " + host)
}

func TestURLsAreExternalUnlessTheyLeadInside(t *testing.T) {
	scope := newScope(t)
	scope.reader = hosts{scope.reader, map[string]string{"in.example": "10.0.0.1", "out.example": "192.0.2.1"}}
	for host, want := range map[string]bool{"in.example": false, "out.example": true, "[::1]:80": false, "192.0.2.1": true} {
		got, err := evaluate(t, scope, `is_external_url('https://`+host+`/')`)
		require.NoError(t, err)
		assert.Equal(t, want, got, host)
	}
	_, err := evaluate(t, scope, `is_external_url('https://{{ secret }}')`)
	assertRefused(t, err, "could not be resolved")
}
