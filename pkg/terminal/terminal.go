// Package terminal writes text for people, with colour and progress where they are watching.
package terminal

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Colour is an ANSI graphic rendition.
type Colour string

// The colours.
const (
	Plain  Colour = ""
	Bold   Colour = "1"
	Faint  Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Cyan   Colour = "36"
)

const (
	clearLine = "\r\x1b[K"
	refresh   = 100 * time.Millisecond
)

func interactive(to io.Writer) bool {
	file, ok := to.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Writer buffers lines until Flush.
type Writer struct {
	*bufio.Writer
	coloured bool
}

// NewWriter uses colour in a terminal, unless NO_COLOR is set.
func NewWriter(to io.Writer) *Writer {
	return &Writer{Writer: bufio.NewWriter(to), coloured: interactive(to) && os.Getenv("NO_COLOR") == ""}
}

// Line writes one line.
func (w *Writer) Line(colour Colour, format string, args ...any) {
	text := Printable(fmt.Sprintf(format, args...))
	if w.coloured && colour != Plain {
		text = "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
	}
	fmt.Fprintln(w, text)
}

// Heading starts a paragraph.
func (w *Writer) Heading(text string) {
	fmt.Fprintln(w)
	w.Line(Bold, "%s", text)
}

// List writes a paragraph of items, if there are any.
func (w *Writer) List(heading string, items []string) {
	if len(items) > 0 {
		w.Heading(heading)
	}
	for _, item := range items {
		w.Line(Plain, "  %s", item)
	}
}

// Printable blanks control characters, so that text from a cluster cannot drive the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Progress keeps one line of a terminal up to date, until stop erases it. Elsewhere it writes nothing.
func Progress(ctx context.Context, to io.Writer, line func() string) (stop func()) {
	if !interactive(to) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	began := time.Now()
	var running sync.WaitGroup
	running.Go(func() {
		wait.Until(func() { fmt.Fprintf(to, "%s%s (%s)", clearLine, line(), time.Since(began).Truncate(time.Second)) }, refresh, ctx.Done())
		fmt.Fprint(to, clearLine)
	})
	return func() {
		cancel()
		running.Wait()
	}
}
