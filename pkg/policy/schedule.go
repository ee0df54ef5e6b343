package policy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aptible/supercronic/cronexpr"
)

const (
	maxScheduleLength = 1024
	maxScheduleFields = 7
	minInterval       = time.Second
)

// ParseSchedule reads a cron expression of five fields, of six with a year at the end, or of seven
// with seconds in front; an alias such as @daily or @midnight; or "@every <duration>". Slots are in
// the process's time zone, unless the text starts with CRON_TZ=<zone> or TZ=<zone>.
//
// A date that no calendar has, such as 31 February, is an error. A schedule whose years have passed
// is not, since it was right when it was written: it just has no next slot.
func ParseSchedule(text string) (Schedule, error) {
	if len(text) > maxScheduleLength {
		return nil, fmt.Errorf("the schedule is longer than %d bytes", maxScheduleLength)
	}
	schedule, err := parseScheduleFields(strings.Fields(text))
	if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", text, err)
	}
	return schedule, nil
}

func parseScheduleFields(fields []string) (Schedule, error) {
	zone := time.Local
	if len(fields) > 0 {
		if key, name, found := strings.Cut(fields[0], "="); found && (key == "CRON_TZ" || key == "TZ") {
			var err error
			if zone, err = time.LoadLocation(name); err != nil {
				return nil, err
			}
			fields = fields[1:]
		}
	}
	switch {
	case len(fields) == 0:
		return nil, errors.New("it is empty")
	case fields[0] == "@every":
		return parseInterval(strings.Join(fields[1:], ""))
	case len(fields) > maxScheduleFields, len(fields) > 1 && strings.HasPrefix(fields[0], "@"):
		return nil, errors.New("it has too many fields")
	case fields[0] == "@midnight":
		return parseCron("@daily", zone)
	}
	return parseCron(strings.Join(fields, " "), zone)
}

// interval is a schedule whose slots are a fixed time after the last run.
type interval time.Duration

func parseInterval(text string) (Schedule, error) {
	every, err := time.ParseDuration(text)
	if err != nil {
		return nil, err
	}
	if every < minInterval {
		return nil, fmt.Errorf("the interval is shorter than %s", minInterval)
	}
	return interval(every), nil
}

func (i interval) Next(after time.Time) time.Time { return after.Add(time.Duration(i)) }

type cron struct {
	expression cronexpr.Expression
	zone       *time.Location
}

func parseCron(text string, zone *time.Location) (_ Schedule, err error) {
	// The library accepts a backwards range with a step, such as 50-10/5, and then indexes an empty list.
	defer func() {
		if recover() != nil {
			err = errors.New("a field selects no value")
		}
	}()
	expression, err := cronexpr.Parse(text)
	if err != nil {
		return nil, err
	}
	// From before the earliest year that it knows, the library consults every field.
	if first := *expression; first.Next(time.Date(1969, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("no date fits it")
	}
	return cron{expression: *expression, zone: zone}, nil
}

// Next has a value receiver on purpose: the library keeps scratch state in its expression, so each
// call works on a copy.
func (c cron) Next(after time.Time) time.Time {
	// In the hour that repeats when clocks go back, the library can answer with the first of the two.
	for from := after; ; from = from.Add(time.Minute) {
		if next := c.expression.Next(from.In(c.zone)); next.IsZero() || next.After(after) {
			return next
		}
	}
}
