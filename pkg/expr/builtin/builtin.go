// Package builtin has the logic that CEL functions share with their JMESPath counterparts. Its
// arguments are often Secret data, so no error repeats one, except for a pattern.
package builtin

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"time"
)

// MD5 is the text's hash in lower-case hex.
func MD5(text string) string {
	sum := md5.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

// SHA1 is the text's hash in lower-case hex.
func SHA1(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

// SHA256 is the text's hash in lower-case hex.
func SHA256(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// MaxExactInteger is the bound up to which a float64 holds every whole number.
const MaxExactInteger = 1 << 53

// WholeIfExact makes a whole number an int64, as a trip through the API server would.
func WholeIfExact(number float64) any {
	if number == math.Trunc(number) && math.Abs(number) <= MaxExactInteger {
		return int64(number)
	}
	return number
}

// Round keeps that many decimal places, with halves going away from zero. Negative places round to
// tens, hundreds and so on.
func Round(value float64, places int) float64 {
	scale := math.Pow10(places)
	scaled := value * scale
	switch {
	case scale == 0:
		return 0
	case math.IsInf(scaled, 0), math.IsNaN(scaled):
		return value
	}
	return math.Round(scaled) / scale
}

// TimeToCron spells a time, in its own zone, as "minute hour day month weekday". Sunday is 0.
func TimeToCron(t time.Time) string {
	return fmt.Sprintf("%d %d %d %d %d", t.Minute(), t.Hour(), t.Day(), t.Month(), t.Weekday())
}

// ServiceAccount splits a service account's user name. Both results are empty for any other user.
func ServiceAccount(username string) (namespace, name string) {
	if account, found := strings.CutPrefix(username, "system:serviceaccount:"); found {
		if namespace, name, found = strings.Cut(account, ":"); found {
			return namespace, name
		}
	}
	return "", ""
}
