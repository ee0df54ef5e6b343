package cluster

import (
	"encoding/json/jsontext"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

// sentObject has its fields in a struct's order, and the escapes of the API server's encoder.
const sentObject = `{"kind":"ConfigMap","apiVersion":"v1","metadata":{"name":"a","creationTimestamp":"2026-01-01T00:00:00Z","labels":{"z":"1","a":"2"}},` +
	`"spec":{"z":"\u003cb\u003e","big":9007199254740993,"half":0.50,"list":[{"b":null,"a":true}]},"data":{},"status":{"phase":"Active"}}`

func cached(t *testing.T, text string) *Object {
	t.Helper()
	object, err := decodeBody(jsontext.Value(text), true)
	require.NoError(t, err)
	return object.(*encoded).shrink(true)
}

func asMaps(t *testing.T, text string) (object map[string]any) {
	t.Helper()
	require.NoError(t, utiljson.Unmarshal([]byte(text), &object))
	return object
}

func TestACachedObjectExpandsToWhatWasSent(t *testing.T) {
	const bare = `{"kind":"ConfigMap","apiVersion":"v1","metadata":{"name":"a","creationTimestamp":"2026-01-01T00:00:00Z"}}`
	for _, text := range []string{sentObject, bare} {
		want := asMaps(t, text)
		for _, object := range []*Object{cached(t, text), Shrink(&unstructured.Unstructured{Object: want}, true)} {
			assert.True(t, object.Has(true))
			assert.Equal(t, want, object.Expand(ConfigMaps, true).Object)
		}
	}
}

func TestADigestCoversWhatUsersWriteHoweverItIsSpelled(t *testing.T) {
	digest := cached(t, sentObject).Digest
	assert.Equal(t, digest, Digest(asMaps(t, sentObject)))
	for _, change := range []struct {
		from, to string
		counts   bool
	}{
		{`"Active"`, `"Terminating"`, false},
		{`"name":"a"`, `"name":"a","resourceVersion":"7"`, false},
		{`"name":"a"`, `"name":"a","finalizers":["x"]`, true},
		{`"name":"a"`, `"name":"a","annotations":{"x":""}`, true},
		{`"name":"a"`, `"name":"a","ownerReferences":[{"name":"x"}]`, true},
		{`"z":"1"`, `"z":"2"`, true},
		{`9007199254740993`, `9007199254740992`, true},
	} {
		assert.Equal(t, change.counts, digest != cached(t, strings.Replace(sentObject, change.from, change.to, 1)).Digest, change.to)
	}
}

func TestAWatchEndsWithTheErrorsThatClientGoKnows(t *testing.T) {
	const event = `{"type":"ADDED","object":` + sentObject + "}"
	for rest, want := range map[string]error{"\n": io.EOF, "\n" + event[:60]: io.ErrUnexpectedEOF} {
		reader, writer := io.Pipe()
		events := eventDecoder{reader, jsontext.NewDecoder(reader, asStored), true}
		go func() { _, _ = io.WriteString(writer, event) }()
		change, _, err := events.Decode() // It must not wait for more.
		require.NoError(t, err)
		assert.Equal(t, watch.Added, change)

		go func() {
			_, _ = io.WriteString(writer, rest)
			_ = writer.Close()
		}()
		_, _, err = events.Decode()
		assert.Equal(t, want, err)
	}
}

func TestAWatchOfEncodedObjectsTellsThatItHasExpired(t *testing.T) {
	const event = `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","reason":"Expired","code":410}}`
	_, status, err := eventDecoder{nil, jsontext.NewDecoder(strings.NewReader(event), asStored), true}.Decode()
	require.NoError(t, err)
	assert.True(t, apierrors.IsResourceExpired(apierrors.FromObject(status)))
}
