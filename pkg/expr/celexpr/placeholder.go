package celexpr

import (
	"errors"
	"strings"
)

const (
	opening = "(("
	closing = "))"
)

// splitPlaceholders cuts text at its (( placeholders )). There is one more literal than there are
// expressions, and the two alternate.
func splitPlaceholders(text string) (literals, expressions []string, err error) {
	var literal strings.Builder
	for {
		before, after, found := strings.Cut(text, opening)
		if !found {
			return append(literals, literal.String()+text), expressions, nil
		}
		if kept, escaped := strings.CutSuffix(before, `\`); escaped {
			literal.WriteString(kept + opening)
			text = after
			continue
		}
		end := endOfExpression(after)
		if end < 0 || !strings.HasPrefix(after[end:], closing) {
			return nil, nil, errors.New(`a placeholder is not closed; write \(( for a literal ((`)
		}
		expression := strings.TrimSpace(after[:end])
		if expression == "" {
			return nil, nil, errors.New("a placeholder is empty")
		}
		literals, expressions = append(literals, literal.String()+before), append(expressions, expression)
		literal.Reset()
		text = after[end+len(closing):]
	}
}

// endOfExpression finds the first closing parenthesis that the text did not open, or gives -1.
func endOfExpression(text string) int {
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"', '\'':
			i = endOfString(text, i)
		case '(':
			depth++
		case ')':
			if depth--; depth < 0 {
				return i
			}
		}
	}
	return -1
}

// endOfString finds the last byte of the CEL string whose first quote is at start.
func endOfString(text string, start int) int {
	quote := text[start : start+1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text[start:], triple) {
		quote = triple
	}
	raw := start > 0 && (text[start-1] == 'r' || text[start-1] == 'R')
	for i := start + len(quote); i < len(text); i++ {
		if strings.HasPrefix(text[i:], quote) {
			return i + len(quote) - 1
		}
		if text[i] == '\\' && !raw {
			i++
		}
	}
	return len(text)
}
