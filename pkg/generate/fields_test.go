package generate

import (
	"testing"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

func value(t *testing.T, text string) map[string]any {
	t.Helper()
	var decoded map[string]any
	require.NoError(t, utiljson.Unmarshal([]byte(text), &decoded))
	return decoded
}

const servicePorts = `{"f:spec":{"f:selector":{},"f:ports":{"k:{\"port\":80,\"protocol\":\"TCP\"}":{".":{},"f:port":{},"f:name":{}}}}}`

func TestOwnershipShowsWhetherContentIsUntouched(t *testing.T) {
	ours := union(servicePorts)
	assert.True(t, ours.covers(value(t, `{"spec":{"selector":{"a":"b"},"ports":[{"port":80,"name":"web"}]}}`)), "a key field may be defaulted")
	assert.True(t, ours.covers(value(t, `{"spec":{"type":null,"other":{"empty":[]}}}`)), "empty values have no owner")
	assert.False(t, ours.covers(value(t, `{"spec":{"type":"NodePort"}}`)))
	assert.False(t, ours.covers(value(t, `{"spec":{"ports":[{"port":81}]}}`)))
	assert.False(t, ours.covers(value(t, `{"spec":{"ports":[{"port":80,"targetPort":8080}]}}`)))
}

func TestFieldsThatAreNoLongerWantedAreNoticed(t *testing.T) {
	set := union(servicePorts)
	assert.True(t, set.within(value(t, `{"spec":{"selector":{},"ports":[{"port":1},{"port":80,"name":"x"}]}}`)))
	assert.False(t, set.within(value(t, `{"spec":{"selector":{},"ports":[{"port":80}]}}`)))
	assert.False(t, set.within(value(t, `{"spec":{"ports":[{"port":80,"name":"x"}]}}`)))
}

func TestPruningRemovesOnlyWhatTheSetOwns(t *testing.T) {
	live := value(t, `{"spec":{"clusterIP":"10.0.0.1","selector":{"a":"b"},"ports":[{"port":80,"protocol":"TCP","name":"web"},{"port":90,"protocol":"TCP"}]}}`)
	assert.Equal(t, value(t, `{"spec":{"clusterIP":"10.0.0.1","ports":[{"port":90,"protocol":"TCP"}]}}`), union(servicePorts).prune(live, value(t, `{}`)))
	assert.Equal(t,
		value(t, `{"spec":{"clusterIP":"10.0.0.1","selector":{"a":"b"},"ports":[{"port":80,"protocol":"TCP"},{"port":90,"protocol":"TCP"}]}}`),
		union(servicePorts).prune(live, value(t, `{"spec":{"selector":{},"ports":[{"port":80}]}}`)))
	assert.Contains(t, live["spec"], "selector", "the live object is not changed")
}

func TestMergingKeepsOthersItemsAndReplacesAtomicValues(t *testing.T) {
	live := value(t, `{"spec":{"clusterIP":"x","selector":{"a":"b"},"ports":[{"port":90,"protocol":"TCP"},{"port":80,"protocol":"TCP","nodePort":1}],"ips":["1"]}}`)
	wanted := value(t, `{"spec":{"selector":{"c":"d"},"ports":[{"port":80,"name":"web"},{"port":70}],"ips":["2"]}}`)
	assert.Equal(t, value(t, `{"spec":{"clusterIP":"x","selector":{"c":"d"},"ips":["2"],
		"ports":[{"port":90,"protocol":"TCP"},{"port":80,"protocol":"TCP","nodePort":1,"name":"web"},{"port":70}]}}`), union(servicePorts).merge(live, wanted))
}

func TestAnObjectWithNoManagedFieldsKeepsItsOwn(t *testing.T) {
	merged := sharesOf(unique.Make(ownership{})).all.merge(value(t, `{"metadata":{"resourceVersion":"7"},"type":"x"}`), value(t, `{"metadata":{"labels":{"a":"b"}}}`))
	assert.Equal(t, value(t, `{"metadata":{"resourceVersion":"7","labels":{"a":"b"}},"type":"x"}`), merged)
}

func TestARolledValueIsKeptUnlessItWasTamperedWith(t *testing.T) {
	wanted := value(t, `{"data":{"user":"new","password":"roll-2","token":"roll-2"}}`)
	probe := value(t, `{"data":{"user":"new","password":"fixed","token":"fixed"}}`)
	live := value(t, `{"data":{"user":"old","password":"roll-1","token":"tampered"}}`)
	assert.Equal(t, value(t, `{"data":{"user":"new","password":"roll-1","token":"roll-2"}}`),
		keepRolled(wanted, probe, live, union(`{"f:data":{"f:user":{},"f:password":{}}}`)))
}

func TestAMapWhoseFieldsHaveAllGoneIsDoubted(t *testing.T) {
	wanted := value(t, `{"spec":{"data":{"value":"a"},"empty":{}}}`)
	assert.True(t, union(`{"f:spec":{"f:data":{},"f:empty":{}}}`).hollow(wanted))
	assert.False(t, union(`{"f:spec":{"f:data":{".":{},"f:value":{}},"f:empty":{}}}`).hollow(wanted))
}
