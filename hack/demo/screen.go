package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/understudy/understudy/test/harness"
)

const (
	// patience is how long anything may take to happen.
	patience = 5 * time.Minute
	barWidth = 30
)

// screen prints with colour and redraws in a terminal, and plain lines anywhere else.
type screen struct {
	out      io.Writer
	terminal bool
}

func (s screen) heading(text string) { fmt.Fprintf(s.out, "\n%s\n", s.styled("1", text)) }

func (s screen) say(format string, args ...any) { fmt.Fprintf(s.out, "  "+format+"\n", args...) }

func (s screen) passed(format string, args ...any) { s.say(s.styled("32", "✓ ")+format, args...) }

func (s screen) styled(code, text string) string {
	if !s.terminal {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// progress draws a bar until the count reaches the total.
func (s screen) progress(ctx context.Context, what string, total int, count func(context.Context) (int, error)) error {
	return harness.Await(ctx, patience, func(ctx context.Context) error {
		done, err := count(ctx)
		if err != nil {
			return err
		}
		filled := barWidth * min(done, total) / total
		bar := fmt.Sprintf("%s%s %d/%d %s", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), done, total, what)
		if s.terminal {
			fmt.Fprint(s.out, "\r\x1b[K")
		}
		if done == total {
			s.say("%s", bar)
			return nil
		}
		if s.terminal {
			fmt.Fprint(s.out, "  ", bar)
		}
		return fmt.Errorf("%d of %d %s", done, total, what)
	})
}

func since(start time.Time) time.Duration { return time.Since(start).Round(10 * time.Millisecond) }
