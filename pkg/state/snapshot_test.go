package state

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/work"
)

var copyRule = catalog.RuleName{Policy: catalog.ID{Kind: "Policy", Namespace: "team", Name: "secrets"}, Rule: "copy"}

func unit(rule catalog.RuleName, name string) work.Unit {
	return work.Unit{Rule: unique.Make(rule), Trigger: cluster.NewRef(cluster.ConfigMaps.GroupKind(), "team", name)}
}

// The fixture is what a release has stored. It never changes: a new format gets a file of its own.
func TestFormat1IsReadWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/rules.v1.json")
	require.NoError(t, err)
	snapshot, err := decode(string(text))
	require.NoError(t, err)
	assert.JSONEq(t, string(text), encoded(t, snapshot))

	rule := snapshot.Rules()[copyRule]
	require.NotNil(t, rule)
	assert.Equal(t, Progress{Mark: cluster.Moment{Second: 1900000100, Version: "90"}, Passed: 3}, rule.Progress["configmaps"])
	assert.Equal(t, unit(copyRule, "app").Trigger, rule.Debts[0].Trigger())
	assert.True(t, rule.Served.Has(unit(copyRule, "app").Trigger))
	assert.False(t, rule.Served.Has(unit(copyRule, "other").Trigger))
	request, _ := rule.Debts[0].Request.Request()
	assert.Equal(t, "alice", request.UserInfo.Username)
}

func encoded(t *testing.T, snapshot *Snapshot) string {
	t.Helper()
	text, err := snapshot.encode()
	require.NoError(t, err)
	return text
}

func TestTooManyDebtsKeepTheirTriggers(t *testing.T) {
	snapshot := NewSnapshot()
	for i := range 10 * maxDebts {
		snapshot.Owe(unit(copyRule, fmt.Sprint(i)), work.Kept{Operation: admissionv1.Create}, true)
	}
	snapshot.Owe(unit(copyRule, "old"), work.Kept{}, false)
	stored, err := decode(encoded(t, snapshot))
	require.NoError(t, err)
	rule := stored.Rule(copyRule)
	assert.Empty(t, rule.Debts)
	assert.True(t, rule.Repass)
	for i := range 20 * maxDebts {
		require.Equal(t, i < 10*maxDebts, rule.Owed.Has(unit(copyRule, fmt.Sprint(i)).Trigger), i)
	}
}

func TestToFitAConfigMapServedTriggersGoButNeverDebts(t *testing.T) {
	snapshot := NewSnapshot()
	large, small := snapshot.Rule(catalog.RuleName{Rule: "large"}), snapshot.Rule(catalog.RuleName{Rule: "small"})
	large.Served, small.Served = make(Triggers, 1<<20), make(Triggers, 600)
	for i := range maxDebts {
		snapshot.Owe(unit(copyRule, strings.Repeat("n", 1000)+fmt.Sprint(i)), work.Kept{}, true)
	}
	assert.Less(t, len(encoded(t, snapshot)), 1<<20)
	assert.Empty(t, large.Served)
	assert.NotEmpty(t, small.Served)
	assert.Len(t, snapshot.Rule(copyRule).Owed, maxDebts*hashSize)

	large.Owed = make(Triggers, 1<<20)
	_, err := snapshot.encode()
	require.Error(t, err)
}
