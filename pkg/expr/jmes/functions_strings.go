package jmes

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"regexp/syntax"
	"strings"

	"k8s.io/utils/lru"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

var stringFunctions = map[string]*function{
	"compare":                   ofTwoStrings(func(a, b string) int64 { return int64(strings.Compare(a, b)) }),
	"ends_with":                 ofTwoStrings(strings.HasSuffix),
	"equal_fold":                ofTwoStrings(strings.EqualFold),
	"join":                      takes(join, stringKind, arrayKind),
	"path_canonicalize":         ofString(func(s string) string { return path.Join(s) }),
	"pattern_match":             takes(func(_ *evaluation, a arguments) (any, error) { return builtin.Glob(a.text(0), a.text(1)), nil }, stringKind, textKind),
	"random":                    takes(random, stringKind).byChance(),
	"regex_match":               takes(regexMatch, stringKind, textKind),
	"regex_replace_all":         takes(regexReplace((*regexp.Regexp).ReplaceAllString), stringKind, textKind, textKind),
	"regex_replace_all_literal": takes(regexReplace((*regexp.Regexp).ReplaceAllLiteralString), stringKind, textKind, textKind),
	"replace":                   takes(replace, stringKind, stringKind, stringKind, numberKind),
	"replace_all":               takes(replace, stringKind, stringKind, stringKind),
	"split":                     takes(split, stringKind, stringKind),
	"starts_with":               ofTwoStrings(strings.HasPrefix),
	"to_boolean":                takes(toBoolean, stringKind),
	"to_lower":                  ofString(strings.ToLower),
	"to_string":                 takes(func(_ *evaluation, a arguments) (any, error) { return text(a[0]) }, anyKind),
	"to_upper":                  ofString(strings.ToUpper),
	"trim":                      ofTwoStrings(strings.Trim),
	"trim_prefix":               ofTwoStrings(strings.TrimPrefix),
	"truncate":                  takes(truncate, stringKind, numberKind),
}

func ofString(f func(string) string) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) { return f(a.text(0)), nil }, stringKind)
}

func ofTwoStrings[T bool | int64 | string](f func(a, b string) T) *function {
	return takes(func(_ *evaluation, a arguments) (any, error) { return f(a.text(0), a.text(1)), nil }, stringKind, stringKind)
}

func join(_ *evaluation, a arguments) (any, error) {
	var joined strings.Builder
	for i, item := range a.array(1) {
		s, ok := item.(string)
		if !ok {
			return nil, errors.New("it joins strings, and got " + TypeOf(item))
		}
		if i > 0 {
			joined.WriteString(a.text(0))
		}
		if joined.WriteString(s); joined.Len() > MaxValueSize {
			return nil, errTooLarge
		}
	}
	return joined.String(), nil
}

func split(e *evaluation, a arguments) (any, error) {
	if err := e.spend(strings.Count(a.text(0), a.text(1))); err != nil {
		return nil, err
	}
	return List(strings.Split(a.text(0), a.text(1))), nil
}

func replace(_ *evaluation, a arguments) (any, error) {
	s, old, with := a.text(0), a.text(1), a.text(2)
	count := strings.Count(s, old)
	if len(a) > 3 && a.number(3) >= 0 {
		count = int(min(a.number(3), float64(count)))
	}
	if len(s)+count*(len(with)-len(old)) > MaxValueSize {
		return nil, errTooLarge
	}
	return strings.Replace(s, old, with, count), nil
}

func truncate(_ *evaluation, a arguments) (any, error) {
	s, left := a.text(0), a.number(1)
	for i := range s {
		if left < 1 {
			return s[:i], nil
		}
		left--
	}
	return s, nil
}

func toBoolean(_ *evaluation, a arguments) (any, error) {
	switch strings.ToLower(a.text(0)) {
	case "true":
		return true, nil
	case "false":
		return false, nil
	}
	return nil, errors.New(`the string is neither "true" nor "false"`)
}

func random(e *evaluation, a arguments) (any, error) {
	// The pattern may be data, which the world's error would repeat.
	if _, err := compileRegex(a.text(0)); err != nil {
		return nil, err
	}
	if a.text(0) == "" {
		return nil, errors.New("the pattern is empty")
	}
	drawn, err := e.world.Random(a.text(0))
	if err != nil {
		return nil, &LoadError{Redact(err, a.text(0), "<pattern>")}
	}
	return drawn, nil
}

const (
	cachedRegexes  = 128
	maxCachedRegex = 1 << 10
)

var regexes = lru.New(cachedRegexes)

func compileRegex(source string) (*regexp.Regexp, error) {
	cached, _ := regexes.Get(source)
	if re, ok := cached.(*regexp.Regexp); ok {
		return re, nil
	}
	if len(source) > MaxExpressionLength {
		return nil, fmt.Errorf("the regular expression is %w of %d bytes", ErrLimit, MaxExpressionLength)
	}
	re, err := regexp.Compile(source)
	if err != nil {
		cause := "syntax error"
		if fault, ok := errors.AsType[*syntax.Error](err); ok {
			cause = fault.Code.String()
		}
		return nil, errors.New("bad regular expression: " + cause)
	}
	if len(source) <= maxCachedRegex {
		regexes.Add(source, re)
	}
	return re, nil
}

func regexMatch(_ *evaluation, a arguments) (any, error) {
	re, err := compileRegex(a.text(0))
	if err != nil {
		return nil, err
	}
	return re.MatchString(a.text(1)), nil
}

func regexReplace(replaceAll func(re *regexp.Regexp, s, with string) string) implementation {
	return func(_ *evaluation, a arguments) (any, error) {
		re, err := compileRegex(a.text(0))
		if err != nil {
			return nil, err
		}
		s, with := a.text(1), a.text(2)
		// The result is at most the replacement once per match, with the match once per $ in it. Only
		// when that could be too much is it worth counting the matches first.
		groups := strings.Count(with, "$")
		if (len(s)+1)*(len(with)+groups) > MaxValueSize {
			size := 0
			re.ReplaceAllStringFunc(s, func(match string) string {
				size += len(with) + groups*len(match)
				return ""
			})
			if size > MaxValueSize {
				return nil, errTooLarge
			}
		}
		return replaceAll(re, s, with), nil
	}
}
