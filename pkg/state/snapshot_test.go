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
	assert.JSONEq(t, string(text), snapshot.encode())

	rule := snapshot.Rules()[copyRule]
	require.NotNil(t, rule)
	assert.Equal(t, Progress{Mark: cluster.Moment{Second: 1900000100, Version: "90"}, Passed: 3}, rule.Progress["configmaps"])
	assert.Equal(t, unit(copyRule, "app").Trigger, rule.Debts[0].Trigger())
	request, _ := rule.Debts[0].Request.Request()
	assert.Equal(t, "alice", request.UserInfo.Username)
}

func TestTooManyDebtsAreSummedUp(t *testing.T) {
	snapshot := NewSnapshot()
	for i := range 10 * maxDebts {
		snapshot.Owe(unit(copyRule, fmt.Sprint(i)), work.Kept{Operation: admissionv1.Create}, true, int64(5000-i))
	}
	snapshot.Owe(unit(copyRule, "old"), work.Kept{}, false, 1)
	stored, err := decode(snapshot.encode())
	require.NoError(t, err)
	assert.Empty(t, stored.Rule(copyRule).Debts)
	assert.Equal(t, Behind{Since: 5001 - 10*maxDebts, Existing: true}, stored.Rule(copyRule).Behind)
}

func TestTheStateFitsAConfigMapAndForgetsNoRule(t *testing.T) {
	snapshot := NewSnapshot()
	for rule := range 100 {
		for i := range maxDebts {
			snapshot.Owe(unit(catalog.RuleName{Rule: fmt.Sprint(rule)}, strings.Repeat("n", 200)+fmt.Sprint(i)), work.Kept{}, true, 7)
		}
	}
	assert.Less(t, len(snapshot.encode()), 1<<20)
	for _, rule := range snapshot.Rules() {
		assert.True(t, len(rule.Debts) == maxDebts || rule.Behind.Since == 7)
	}
}
