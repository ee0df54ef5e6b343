package generate

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
)

var fixtureSealer = sealer{[]byte("the key of the fixtures")}

// The fixtures are what releases, and Kyverno, have stored. They never change: a new format gets a
// file of its own.
func fixture(t *testing.T, name string) (cluster.Ref, *metav1.ObjectMeta) {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	metadata := &metav1.ObjectMeta{}
	require.NoError(t, json.Unmarshal(text, metadata))
	return cluster.RefTo(cluster.Secrets.GroupKind(), metadata), metadata
}

func TestRecordFormat1IsReadWhole(t *testing.T) {
	ref, metadata := fixture(t, "record.v1.json")
	e := fixtureSealer.describe(ref, metadata)
	require.Equal(t, own, e.trust)
	assert.Equal(t, "ClusterPolicy passwords, rule database", e.unit.Rule.Value().String())
	assert.Equal(t, "Deployment team/db", e.unit.Trigger.String())
	assert.True(t, e.record.WithTrigger && e.record.WithPolicy && e.record.Adopted && e.record.Once)
	assert.False(t, e.record.Request.Lacks(policy.Operation|policy.Requester))
	assert.Equal(t, metadata.Annotations[api.RecordAnnotation], fixtureSealer.encode(ref, "", e.unit, e.record))

	// A digest that came out differently would have every target rewritten, and every password rolled.
	content := value(t, `{"metadata":{"labels":{"a":"b"}},"data":{"k":"dg=="},"list":[1,1.5,true,null]}`)
	assert.Equal(t, e.record.Digest, fixtureSealer.digest(content))
	assert.Equal(t, e.record.Naming, sealer{}.digest("v1/Secret/team/password"))
}

func TestKyvernosObjectsAreInherited(t *testing.T) {
	for name, want := range map[string]maker{
		"kyverno-1.19-classic.json": {policy: "passwords", rule: "database", classic: true},
		"kyverno-1.19-cel.json":     {policy: "passwords"},
	} {
		e := fixtureSealer.describe(fixture(t, name))
		require.Equal(t, inherited, e.trust, name)
		assert.Equal(t, want, e.maker.Value(), name)
		assert.EqualValues(t, "0b1d7c0e-52f1-4a55-8f55-3b6a1f0e9c22", e.triggerUID, name)
		assert.Contains(t, sharesOf(e.fields).ours, "f:data", "what Kyverno wrote is ours to change")
		assert.Empty(t, sharesOf(e.fields).strays, name)
	}
}

func TestARecordIsTrustedOnlyOnTheObjectThatItWasWrittenFor(t *testing.T) {
	edit := func(old, replacement string) func(*metav1.ObjectMeta) {
		return func(m *metav1.ObjectMeta) {
			require.Contains(t, m.Annotations[api.RecordAnnotation], old)
			m.Annotations[api.RecordAnnotation] = strings.Replace(m.Annotations[api.RecordAnnotation], old, replacement, 1)
		}
	}
	for name, test := range map[string]struct {
		change func(*metav1.ObjectMeta)
		want   trust
	}{
		"copied to another namespace":  {func(m *metav1.ObjectMeta) { m.Namespace = "other" }, inherited},
		"with another requester":       {edit("alice", "admin"), inherited},
		"of an unknown format":         {edit(`"v":1`, `"v":2`), inherited},
		"not JSON":                     {edit("{", ""), inherited},
		"with neither seal nor labels": {func(m *metav1.ObjectMeta) { m.Name, m.Labels = "other", nil }, foreign},
		"restored by another manager":  {func(m *metav1.ObjectMeta) { m.ManagedFields[0].Manager = "velero" }, restored},
		"restored with its managedFields": {func(m *metav1.ObjectMeta) {
			m.CreationTimestamp.Time = m.CreationTimestamp.Add(time.Hour)
		}, restored},
	} {
		_, metadata := fixture(t, "record.v1.json")
		test.change(metadata)
		assert.Equal(t, test.want, fixtureSealer.describe(cluster.RefTo(cluster.Secrets.GroupKind(), metadata), metadata).trust, name)
	}
	assert.Equal(t, inherited, sealer{[]byte("another key")}.describe(fixture(t, "record.v1.json")).trust)
}

func FuzzNoAnnotationIsSealedByChance(f *testing.F) {
	f.Add(`{"v":1,"kind":"Policy","policy":"a/b","trigger":{"kind":"Pod","name":"c"},"digest":"z","seal":""}`)
	f.Fuzz(func(t *testing.T, annotation string) {
		_, sealed := fixtureSealer.decode(cluster.NewRef(cluster.Secrets.GroupKind(), "a", "b"), annotation)
		assert.False(t, sealed)
	})
}
