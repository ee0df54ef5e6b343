package builtin

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp/syntax"
	"strings"
	"unicode"
)

const (
	// MaxRandomLength caps the bytes of a random string.
	MaxRandomLength = 64 << 10

	maxRandomPattern = 4 << 10
	// maxRandomSteps stops nested repeats that produce little or nothing.
	maxRandomSteps = 16 * MaxRandomLength
	// openRepeats is how far *, + and {n,} may go beyond their minimum.
	openRepeats = 10
)

// printable is the class of the visible ASCII characters.
var printable = []rune{'!', '~'}

// Random returns a string that fits an RE2 pattern. Every character of a class is equally likely.
// A dot, and a class that is open-ended such as [^a] or \S, draw from visible ASCII. Anchors and
// word boundaries produce nothing. The same pattern and source always give the same string.
func Random(pattern string, source *rand.Rand) (string, error) {
	if pattern == "" {
		return "", errors.New("the pattern is empty")
	}
	if len(pattern) > maxRandomPattern {
		return "", fmt.Errorf("the pattern is longer than %d bytes", maxRandomPattern)
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return "", err
	}
	g := generator{source: source}
	if err := g.emit(tree); err != nil {
		return "", err
	}
	return g.out.String(), nil
}

type generator struct {
	source *rand.Rand
	out    strings.Builder
	steps  int
}

func (g *generator) emit(node *syntax.Regexp) error {
	var err error
	switch node.Op {
	case syntax.OpNoMatch:
		err = g.pick(nil)
	case syntax.OpLiteral:
		g.out.WriteString(string(node.Rune))
	case syntax.OpCharClass:
		err = g.pick(drawable(node.Rune))
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		err = g.pick(printable)
	case syntax.OpAlternate:
		err = g.emit(node.Sub[g.source.IntN(len(node.Sub))])
	case syntax.OpStar:
		err = g.repeat(node.Sub[0], 0, -1)
	case syntax.OpPlus:
		err = g.repeat(node.Sub[0], 1, -1)
	case syntax.OpQuest:
		err = g.repeat(node.Sub[0], 0, 1)
	case syntax.OpRepeat:
		err = g.repeat(node.Sub[0], node.Min, node.Max)
	default:
		// A sequence or a group. Anchors have no parts.
		for i := 0; i < len(node.Sub) && err == nil; i++ {
			err = g.emit(node.Sub[i])
		}
	}
	if g.steps++; err == nil && (g.steps > maxRandomSteps || g.out.Len() > MaxRandomLength) {
		return fmt.Errorf("the pattern asks for more than %d bytes", MaxRandomLength)
	}
	return err
}

func (g *generator) repeat(node *syntax.Regexp, least, most int) error {
	if most < 0 {
		most = least + openRepeats
	}
	for range least + g.source.IntN(most-least+1) {
		if err := g.emit(node); err != nil {
			return err
		}
	}
	return nil
}

// pick writes one character of a class, which is given as pairs of first and last.
func (g *generator) pick(class []rune) error {
	var size rune
	for i := 0; i < len(class); i += 2 {
		size += class[i+1] - class[i] + 1
	}
	if size == 0 {
		return errors.New("no string fits the pattern")
	}
	index := g.source.Int32N(size)
	for ; index > class[1]-class[0]; class = class[2:] {
		index -= class[1] - class[0] + 1
	}
	g.out.WriteRune(class[0] + index)
	return nil
}

// drawable narrows an open-ended class to visible ASCII, and takes the surrogates, which UTF-8
// cannot spell, out of any other.
func drawable(class []rune) []rune {
	if len(class) > 0 && class[len(class)-1] == unicode.MaxRune {
		if visible := clip(class, printable[0], printable[1]); len(visible) > 0 {
			return visible
		}
	}
	return append(clip(class, 0, 0xD7FF), clip(class, 0xE000, unicode.MaxRune)...)
}

func clip(class []rune, lowest, highest rune) []rune {
	var kept []rune
	for i := 0; i < len(class); i += 2 {
		if first, last := max(class[i], lowest), min(class[i+1], highest); first <= last {
			kept = append(kept, first, last)
		}
	}
	return kept
}
