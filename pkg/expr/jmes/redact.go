package jmes

import (
	"net/url"
	"strconv"
	"strings"
)

// redacted is an error whose message has been cleared of data.
type redacted struct {
	message string
	cause   error
}

func (e *redacted) Error() string { return e.message }

func (e *redacted) Unwrap() error { return e.cause }

// Redact replaces data in the message of an error from outside, and keeps the error as its cause.
// Only whole words are replaced, or a short value would garble the message.
func Redact(err error, data, replacement string) error {
	if data == "" {
		return err
	}
	quoted := strconv.Quote(data)
	message := err.Error()
	for _, spelling := range []string{data, quoted[1 : len(quoted)-1], url.PathEscape(data), url.QueryEscape(data)} {
		message = replaceWord(message, spelling, replacement)
	}
	return &redacted{message: message, cause: err}
}

func replaceWord(s, word, replacement string) string {
	// Anything this long is data wherever it stands.
	const unmistakable = 6
	inWord := func(i int) bool { return len(word) < unmistakable && i >= 0 && i < len(s) && isNameByte(s[i]) }
	var out strings.Builder
	for i := 0; i < len(s); {
		switch {
		case strings.HasPrefix(s[i:], replacement) && replacement != "":
			out.WriteString(replacement)
			i += len(replacement)
		case strings.HasPrefix(s[i:], word) && !inWord(i-1) && !inWord(i+len(word)):
			out.WriteString(replacement)
			i += len(word)
		default:
			out.WriteByte(s[i])
			i++
		}
	}
	return out.String()
}

func isNameByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}
