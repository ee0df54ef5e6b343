package jmes

import (
	"fmt"
	"strings"
)

// segment is literal text, or what stands between a pair of double braces.
type segment struct {
	text       string
	isVariable bool
}

// scan splits text at its outermost variables. Braces that close nothing are literal.
func scan(s string) ([]segment, error) {
	var segments []segment
	var literal strings.Builder
	flush := func() {
		if literal.Len() > 0 {
			segments = append(segments, segment{text: literal.String()})
			literal.Reset()
		}
	}
	for i := 0; i < len(s); {
		if strings.HasPrefix(s[i:], `\{{`) {
			literal.WriteString("{{")
			i += len(`\{{`)
			continue
		}
		end, err := variableEnd(s, i, 1)
		if err != nil {
			return nil, err
		}
		if end < 0 {
			literal.WriteByte(s[i])
			i++
			continue
		}
		flush()
		segments = append(segments, segment{text: s[i+2 : end-2], isVariable: true})
		i = end
	}
	flush()
	return segments, nil
}

// variableEnd is the position after the variable that opens at start, or -1 if none does. A variable
// may hold other variables, and one level of single braces.
func variableEnd(s string, start, depth int) (int, error) {
	if !strings.HasPrefix(s[start:], "{{") {
		return -1, nil
	}
	if depth > MaxVariableNesting {
		return -1, fmt.Errorf("the nesting of {{ }} is %w of %d", ErrLimit, MaxVariableNesting)
	}
	inBraces := false
	for i := start + 2; i < len(s); i++ {
		switch s[i] {
		case '{':
			if s[i-1] == '\\' && strings.HasPrefix(s[i:], "{{") {
				return -1, nil
			}
			// In "{{{ x }}}", the third brace opens an object or the first is literal.
			end, err := variableEnd(s, i, depth+1)
			switch {
			case err != nil:
				return -1, err
			case end >= 0:
				i = end - 1
			case inBraces:
				return -1, nil
			default:
				inBraces = true
			}
		case '}':
			switch {
			case inBraces:
				inBraces = false
			case strings.HasPrefix(s[i:], "}}"):
				return i + 2, nil
			default:
				return -1, nil
			}
		}
	}
	return -1, nil
}

// Variables lists the expressions between the outermost double braces of a text, as written.
func Variables(text string) []string {
	// Text that is too deeply nested to scan is refused when it is compiled.
	segments, _ := scan(text)
	var sources []string
	for _, segment := range segments {
		if segment.isVariable {
			sources = append(sources, segment.text)
		}
	}
	return sources
}
