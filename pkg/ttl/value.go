package ttl

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/pkg/api"
)

const (
	day = 24 * time.Hour
	// compactTime is a time as a label can spell it.
	compactTime = "2006-01-02T150405Z"
	spellings   = "write a duration such as 90m, 36h or 7d12h, a date such as 2030-01-31, or a time such as 2030-01-31T235900Z"
)

var (
	term = regexp.MustCompile(`^([0-9]+)([A-Za-z]+)[-_]?`)

	units = map[string]time.Duration{
		"ns": time.Nanosecond, "nano": time.Nanosecond, "nanosecond": time.Nanosecond,
		"us": time.Microsecond, "micro": time.Microsecond, "microsecond": time.Microsecond,
		"ms": time.Millisecond, "milli": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day, "w": 7 * day, "wk": 7 * day, "week": 7 * day,
	}
)

// Deadline is when an object that was created at a time expires. It is zero if the object has no TTL.
// A value that could be meant in two ways is an error.
func Deadline(object metav1.Object, created time.Time) (time.Time, error) {
	value, found := object.GetLabels()[api.TTLLabel]
	if !found {
		return time.Time{}, nil
	}
	if at, ok := parseTime(value, compactTime, time.DateOnly); ok {
		return at, nil
	}
	duration, err := parseDuration(value)
	if err != nil {
		return time.Time{}, fmt.Errorf("label %s=%s: %w", api.TTLLabel, value, err)
	}
	if from, found := object.GetAnnotations()[api.TTLFromAnnotation]; found {
		var ok bool
		if created, ok = parseTime(strings.TrimSpace(from), time.RFC3339, compactTime, time.DateOnly); !ok {
			return time.Time{}, fmt.Errorf("annotation %s is not a time: write one such as 2030-01-31T23:59:00Z", api.TTLFromAnnotation)
		}
	}
	return created.Add(duration), nil
}

// parseTime refuses the zero time, which is what a program writes when it has none.
func parseTime(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if at, err := time.Parse(layout, text); err == nil && !at.IsZero() {
			return at, true
		}
	}
	return time.Time{}, false
}

func parseDuration(text string) (time.Duration, error) {
	if duration, err := time.ParseDuration(text); err == nil && duration >= 0 {
		return duration, nil
	}
	var total time.Duration
	for rest := text; ; {
		match := term.FindStringSubmatch(rest)
		if match == nil {
			return 0, errors.New("it cannot be read: " + spellings)
		}
		name := strings.ToLower(match[2])
		unit, known := units[name]
		// Kyverno takes the plural of a word, but not of an abbreviation of two letters.
		if singular := strings.TrimSuffix(name, "s"); !known && len(singular) > 2 {
			unit, known = units[singular]
		}
		count, err := strconv.ParseInt(match[1], 10, 64)
		switch {
		case match[2] == "M":
			return 0, fmt.Errorf("the unit M could mean minutes or months: write %sm for minutes, or a number of days such as 30d", match[1])
		case !known:
			return 0, fmt.Errorf("%q is not a unit: %s", match[2], spellings)
		case err != nil || count > int64((math.MaxInt64-total)/unit):
			return 0, errors.New("it is longer than 292 years: remove the label, or write a date such as 2999-12-31")
		}
		if total, rest = total+time.Duration(count)*unit, rest[len(match[0]):]; rest == "" {
			return total, nil
		}
	}
}

// propagation reads the annotation that says what becomes of an expired object's dependents.
func propagation(object metav1.Object) *metav1.DeletionPropagation {
	if policy := metav1.DeletionPropagation(object.GetAnnotations()[api.PropagationAnnotation]); slices.Contains(api.Propagations, policy) {
		return &policy
	}
	return nil
}
