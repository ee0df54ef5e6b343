package ttl

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
)

var created = time.Date(2030, time.March, 1, 12, 0, 0, 0, time.UTC)

func labelled(value string, annotations map[string]string) metav1.Object {
	return &metav1.ObjectMeta{Labels: map[string]string{api.TTLLabel: value}, Annotations: annotations}
}

func TestDurationsCountFromCreation(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1.5h": 90 * time.Minute, "6m": 6 * time.Minute,
		"1d": day, "1D": day, "1d12h": 36 * time.Hour, "1d-12h": 36 * time.Hour, "2weeks": 14 * day, "3wk": 21 * day,
		"5mins": 5 * time.Minute, "2Hours": 2 * time.Hour, "1w500ms": 7*day + 500*time.Millisecond,
	} {
		deadline, err := Deadline(labelled(value, nil), created)
		require.NoError(t, err, value)
		assert.Equal(t, want, deadline.Sub(created), value)
	}
}

func TestDatesAndTimesAreUTC(t *testing.T) {
	for value, want := range map[string]string{"2031-02-03": "2031-02-03T00:00:00Z", "2031-02-03T040506Z": "2031-02-03T04:05:06Z"} {
		deadline, err := Deadline(labelled(value, map[string]string{api.TTLFromAnnotation: "ignored"}), created)
		require.NoError(t, err)
		assert.Equal(t, want, deadline.Format(time.RFC3339))
	}
}

func TestAValueThatCouldBeMisreadGivesAClearSpelling(t *testing.T) {
	for value, hint := range map[string]string{
		"6M": "write 6m for minutes", "1y2d": `"y" is not a unit`, "1.5d": "36h", "999999d": "292 years", "99999999999999999999s": "292 years",
		"106000d106000d": "292 years", "10ay": "not a unit", "1mo": "not a unit", "2hrs": "not a unit", "30": "90m", "": "90m", "x1d": "90m",
		"1d5": "90m", "2030-02-30": "2030-01-31", "0001-01-01": "2030-01-31",
	} {
		deadline, err := Deadline(labelled(value, nil), created)
		require.ErrorContains(t, err, hint, value)
		assert.Zero(t, deadline, value)
	}
}

func TestTTLFromRenews(t *testing.T) {
	deadline, err := Deadline(labelled("1h", map[string]string{api.TTLFromAnnotation: "2030-04-01T10:00:00+02:00\n"}), created)
	require.NoError(t, err)
	assert.Equal(t, "2030-04-01T09:00:00Z", deadline.UTC().Format(time.RFC3339))

	for _, from := range []string{"", "yesterday", "0001-01-01T00:00:00Z"} {
		_, err = Deadline(labelled("1h", map[string]string{api.TTLFromAnnotation: from}), created)
		require.ErrorContains(t, err, api.TTLFromAnnotation, from)
	}
}

func TestAnObjectWithNoLabelHasNoDeadline(t *testing.T) {
	deadline, err := Deadline(&metav1.ObjectMeta{}, created)
	require.NoError(t, err)
	assert.Zero(t, deadline)
}

func FuzzADurationNeverEndsBeforeItBegins(f *testing.F) {
	for _, seed := range []string{"1d", "2562047h48m", "15250w9d", "-1h", "1d_1s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if duration, err := parseDuration(text); err == nil {
			assert.GreaterOrEqual(t, duration, time.Duration(0))
		}
	})
}
