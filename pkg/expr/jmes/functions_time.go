package jmes

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

var timeFunctions = map[string]*function{
	"time_add":      ofTimeAndDuration(time.Time.Add),
	"time_after":    ofTimes(2, func(t []time.Time) any { return t[0].After(t[1]) }),
	"time_before":   ofTimes(2, func(t []time.Time) any { return t[0].Before(t[1]) }),
	"time_between":  ofTimes(3, func(t []time.Time) any { return t[0].After(t[1]) && t[0].Before(t[2]) }),
	"time_diff":     ofTimes(2, func(t []time.Time) any { return t[1].Sub(t[0]).String() }),
	"time_now":      takes(func(e *evaluation, _ arguments) (any, error) { return stamp(e.world.Now()), nil }).byChance(),
	"time_now_utc":  takes(func(e *evaluation, _ arguments) (any, error) { return stamp(e.world.Now().UTC()), nil }).byChance(),
	"time_parse":    takes(timeParse, stringKind, stringKind),
	"time_since":    takes(timeSince, stringKind, stringKind, stringKind).byChance(),
	"time_to_cron":  ofTimes(1, func(t []time.Time) any { return builtin.TimeToCron(t[0]) }),
	"time_truncate": ofTimeAndDuration(time.Time.Truncate),
	"time_utc":      ofTimes(1, func(t []time.Time) any { return stamp(t[0].UTC()) }),
}

func stamp(t time.Time) string { return t.Format(time.RFC3339) }

// time reads an argument in a layout, which is RFC 3339 if empty.
func (a arguments) time(i int, layout string) (time.Time, error) {
	wanted := "a time in the given layout"
	if layout == "" {
		layout, wanted = time.RFC3339, "an RFC 3339 time"
	}
	t, err := time.Parse(layout, a.text(i))
	if err != nil {
		return t, fmt.Errorf("argument %d is not %s", i+1, wanted)
	}
	return t, nil
}

func ofTimes(count int, f func([]time.Time) any) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) {
		times := make([]time.Time, count)
		for i := range times {
			var err error
			if times[i], err = a.time(i, ""); err != nil {
				return nil, err
			}
		}
		return f(times), nil
	}, []kind{stringKind, stringKind, stringKind}[:count]...)
}

func ofTimeAndDuration(f func(time.Time, time.Duration) time.Time) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) {
		t, err := a.time(0, "")
		if err != nil {
			return nil, err
		}
		d, err := time.ParseDuration(a.text(1))
		if err != nil {
			return nil, errors.New("argument 2 is not a duration, such as 1h30m")
		}
		return stamp(f(t, d)), nil
	}, stringKind, stringKind)
}

func timeParse(_ *evaluation, a arguments) (any, error) {
	if _, err := strconv.ParseInt(a.text(0), 10, 64); err != nil {
		t, err := a.time(1, a.text(0))
		return stamp(t), err
	}
	seconds, err := strconv.ParseInt(a.text(1), 10, 64)
	if err != nil {
		return nil, errors.New("argument 2 is not a count of seconds, which a layout of digits calls for")
	}
	return stamp(time.Unix(seconds, 0).UTC()), nil
}

func timeSince(e *evaluation, a arguments) (any, error) {
	from, err := a.time(1, a.text(0))
	if err != nil {
		return nil, err
	}
	if a.text(2) == "" {
		return e.world.Now().Sub(from).String(), nil
	}
	to, err := a.time(2, a.text(0))
	return to.Sub(from).String(), err
}
