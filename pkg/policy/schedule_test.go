package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/policy"
)

// noon is on a Sunday.
var noon = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

func TestSchedulesGiveTheirNextSlot(t *testing.T) {
	for text, wait := range map[string]time.Duration{
		"TZ=UTC * * * * *":             time.Minute,
		"TZ=UTC */15 * * * * * *":      15 * time.Second,
		"TZ=UTC 30 9 * * MON":          21*time.Hour + 30*time.Minute,
		"TZ=UTC @hourly":               time.Hour,
		"TZ=UTC @midnight":             12 * time.Hour,
		"CRON_TZ=Asia/Tokyo 0 0 * * *": 3 * time.Hour,
		"@every 1h 30m":                90 * time.Minute,
	} {
		schedule, err := policy.ParseSchedule(text)
		require.NoError(t, err, text)
		assert.Equal(t, wait, schedule.Next(noon).Sub(noon), text)
	}
}

func TestAScheduleWhoseYearsHavePassedHasNoSlot(t *testing.T) {
	schedule, err := policy.ParseSchedule("0 0 1 1 * 2020")
	require.NoError(t, err)
	assert.Zero(t, schedule.Next(noon))
}

func TestSlotsAdvanceWhenClocksGoBack(t *testing.T) {
	schedule, err := policy.ParseSchedule("TZ=America/New_York */20 * * * *")
	require.NoError(t, err)
	start := time.Date(2026, time.November, 1, 4, 0, 0, 0, time.UTC)
	for at := start; at.Before(start.Add(4 * time.Hour)); at = at.Add(7 * time.Minute) {
		assert.WithinRange(t, schedule.Next(at), at.Add(time.Second), at.Add(80*time.Minute))
	}
}

func TestSchedulesThatCouldNeverRunAreRefused(t *testing.T) {
	for text, message := range map[string]string{
		" ":                       "it is empty",
		"* * *":                   "missing field",
		"0 0 30 2 *":              "no date fits it",
		"50-10/5 * * * *":         "selects no value",
		"* * * * * * * *":         "too many fields",
		"@daily please":           "too many fields",
		"@every 10ms":             "shorter than 1s",
		"TZ=Nowhere * * * * *":    "unknown time zone",
		strings.Repeat("*", 2000): "longer than",
	} {
		_, err := policy.ParseSchedule(text)
		assert.ErrorContains(t, err, message)
	}
}

func FuzzTheNextSlotIsLater(f *testing.F) {
	for _, seed := range []string{"0 0 L * *", "0 0 15W * *", "0 0 * * 5#3", "@every 1s", "0 0 29 2 *"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if schedule, err := policy.ParseSchedule(text); err == nil {
			next := schedule.Next(noon)
			assert.True(t, next.IsZero() || next.After(noon))
		}
	})
}
