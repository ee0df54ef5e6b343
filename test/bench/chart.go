package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 940
	plotLeft   = 270
	plotWidth  = 480
	plotTop    = 64
	barHeight  = 12
	rowGap     = 8
	// leftmostRatio is where the bars begin, since a logarithmic axis has no zero.
	leftmostRatio = 0.5
)

var barColours = []struct {
	side   side
	colour string
}{{ours, "#0072b2"}, {kyvernoTuned, "#e69f00"}, {kyverno, "#999999"}}

// chart draws each side's time over the floor's, as SVG.
func (r *results) chart() string {
	rows, highest := r.chartRows()
	x := func(ratio float64) float64 {
		return plotLeft + plotWidth*math.Log(max(ratio, leftmostRatio)/leftmostRatio)/math.Log(highest/leftmostRatio)
	}
	var bars, axes strings.Builder
	text := func(to *strings.Builder, x float64, y int, anchor, content string) {
		fmt.Fprintf(to, `<text x="%.1f" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(content))
	}
	rect := func(x float64, y int, width float64, colour string) {
		fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", x, y, width, barHeight-1, colour)
	}
	const baseline = barHeight - 2

	text(&bars, plotLeft, 20, "start", "Time as a multiple of the floor, a bare client making the same writes (log scale)")
	y, drawn := plotTop, map[side]bool{}
	for _, row := range rows {
		text(&bars, plotLeft-8, y+baseline, "end", fmt.Sprintf("%s, %d, reports %s", row.Workload, row.Size, onOff(row.Reports)))
		for _, bar := range barColours {
			if ratio, known := row.ratio(bar.side); known {
				rect(plotLeft, y, x(ratio)-plotLeft, bar.colour)
				label := fmt.Sprintf("%.1fx, %.1f s", ratio, row.Sides[bar.side].median(seconds))
				if row.Sides[bar.side].worst(unreported) > 0 {
					label += ", reports dropped"
				}
				text(&bars, x(ratio)+4, y+baseline, "start", label)
				y, drawn[bar.side] = y+barHeight, true
			}
		}
		y += rowGap
	}
	for i, bar := range barColours {
		if left := float64(plotLeft + 130*i); drawn[bar.side] {
			rect(left, 34, barHeight, bar.colour)
			text(&bars, left+barHeight+4, 34+baseline, "start", string(bar.side))
		}
	}
	for _, tick := range []float64{1, 2, 5, 10, 20, 50, 100, 200, 500} {
		if tick <= highest {
			fmt.Fprintf(&axes, `<line x1="%.1f" x2="%.1f" y1="%d" y2="%d" stroke="#dddddd"/>`+"\n", x(tick), x(tick), plotTop-4, y)
			text(&axes, x(tick), y+14, "middle", fmt.Sprintf("%gx", tick))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="11" fill="#222222">
<rect width="100%%" height="100%%" fill="#ffffff"/>
%s%s</svg>
`, chartWidth, y+24, &axes, &bars)
}

// chartRows are those with a ratio to the floor.
func (r *results) chartRows() (rows []*row, highest float64) {
	highest = 2
	for _, row := range r.Rows {
		var drawn bool
		for _, bar := range barColours {
			if ratio, known := row.ratio(bar.side); known {
				drawn, highest = true, max(highest, ratio)
			}
		}
		if drawn {
			rows = append(rows, row)
		}
	}
	return rows, highest
}
