package builtin

import (
	"strings"
	"unicode/utf8"
)

// Glob is whether the whole text fits a pattern in which * stands for any run of characters and ?
// for exactly one. Nothing else is special, and there is no escape.
//
// It does not allocate and never goes back over a star, so its time is linear in the text however
// many stars there are. Only a part between two stars that holds a ? multiplies that by its length.
func Glob(pattern, text string) bool {
	head, pattern, starred := strings.Cut(pattern, "*")
	text, fits := cutFitting(head, text)
	if !fits || !starred {
		return fits && text == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return endsWith(part, text)
		}
		if text, fits = cutThrough(part, text); !fits {
			return false
		}
		pattern = rest
	}
}

// cutFitting removes a starless part from the front of the text.
func cutFitting(part, text string) (string, bool) {
	for i := range len(part) {
		switch {
		case text == "":
			return "", false
		case part[i] == '?':
			_, size := utf8.DecodeRuneInString(text)
			text = text[size:]
		case part[i] == text[0]:
			text = text[1:]
		default:
			return "", false
		}
	}
	return text, true
}

// cutThrough removes the text up to the end of the first place that a starless part fits. The first
// is always the best choice, since it leaves the most for the parts that follow.
func cutThrough(part, text string) (string, bool) {
	if !strings.Contains(part, "?") {
		_, after, found := strings.Cut(text, part)
		return after, found
	}
	for start := range text {
		if after, fits := cutFitting(part, text[start:]); fits {
			return after, true
		}
	}
	return "", false
}

func endsWith(part, text string) bool {
	start := len(text)
	for range utf8.RuneCountInString(part) {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	after, fits := cutFitting(part, text[start:])
	return fits && after == ""
}
