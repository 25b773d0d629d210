package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
)

// ratio compares a result with the fastest syncing peer of its lineup. It is empty if none ran.
func ratio(r result, lineup []result) string {
	best := 0.0
	for _, other := range lineup {
		if isSyncingPeer(other.System) {
			best = max(best, other.OpsPerS)
		}
	}
	if best == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f×", r.OpsPerS/best)
}

func (r result) rate() string { return humanize.Comma(int64(r.OpsPerS + 0.5)) }

const tableRow = "%-12s %7s  %-13s %10s %9s %9s %8s\n"

func printTableHead(w io.Writer) {
	fmt.Fprintln(w, "The ratio is to the fastest peer that syncs before it replies.")
	fmt.Fprintf(w, "\n"+tableRow, "workload", "callers", "system", "ops/s", "p50 ms", "p99 ms", "ratio")
}

func printTableRows(w io.Writer, lineup []result) {
	if len(lineup) > 0 {
		fmt.Fprintln(w)
	}
	for _, r := range lineup {
		fmt.Fprintf(w, tableRow, r.Workload, strconv.Itoa(r.Callers), r.System,
			r.rate(), fmt.Sprintf("%.2f", r.P50), fmt.Sprintf("%.2f", r.P99), ratio(r, lineup))
	}
}

// readLineups groups JSON lines into lineups: the results of all systems at one workload and number
// of callers. They come in the order in which they first appear.
func readLineups(lines io.Reader) (lineups [][]result, err error) {
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var r result
		if err := decoder.Decode(&r); err != nil {
			return nil, err
		}
		if r.Workload == "" || r.System == "" || r.OpsPerS <= 0 {
			return nil, errors.New("a line lacks its workload, system or ops_per_s")
		}
		i := slices.IndexFunc(lineups, func(lineup []result) bool { return lineup[0].Workload == r.Workload && lineup[0].Callers == r.Callers })
		if i < 0 {
			i, lineups = len(lineups), append(lineups, nil)
		}
		lineups[i] = append(lineups[i], r)
	}
	if len(lineups) == 0 {
		return nil, errors.New("there are no results")
	}
	return lineups, nil
}

func chartFile(path string, lines io.Reader) error {
	lineups, err := readLineups(lines)
	if err != nil {
		return fmt.Errorf("standard input must hold what --json printed: %w", err)
	}
	return os.WriteFile(path, chart(lineups), 0o644)
}

// The chart's measures, in pixels.
const (
	chartColumns, chartMargin, chartHead = 3, 24, 64
	panelWidth, panelHead, panelFoot     = 300, 42, 20
	labelWidth, barWidth, rowHeight      = 98, 122, 20
)

const chartStart = `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">
<title>keyload and its peers on the same work</title>
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
<text x="%[3]d" y="32" font-size="16" font-weight="600">Three replicas of each system, on the same work</text>
<text x="%[3]d" y="50" fill="#59636e">The ratio is keyload's to the fastest peer that syncs before it replies. An outlined bar does not sync.</text>
`

// chart draws a panel of bars for each lineup, each on its own scale.
func chart(lineups [][]result) []byte {
	var panels bytes.Buffer
	top := chartHead
	for row := range slices.Chunk(lineups, chartColumns) {
		bars := 0
		for column, lineup := range row {
			fmt.Fprintf(&panels, `<g transform="translate(%d %d)">`+"\n", chartMargin+column*panelWidth, top)
			drawPanel(&panels, lineup)
			panels.WriteString("</g>\n")
			bars = max(bars, len(lineup))
		}
		top += panelHead + bars*rowHeight + panelFoot
	}
	return fmt.Appendf(nil, chartStart+"%[4]s</svg>\n", 2*chartMargin+chartColumns*panelWidth, top, chartMargin, panels.Bytes())
}

func drawPanel(w io.Writer, lineup []result) {
	first, unit := lineup[0], "a second"
	length, label := func(r result) float64 { return r.OpsPerS }, result.rate
	if first.Workload == "wake" {
		unit = "median delay; shorter is better"
		length, label = func(r result) float64 { return r.P50 }, func(r result) string { return fmt.Sprintf("%.2f ms", r.P50) }
	} else if i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == first.Workload }); i >= 0 {
		unit = workloads[i].counts + " " + unit
	}
	if first.Callers > 1 {
		unit += fmt.Sprintf(", %d callers", first.Callers)
	}
	longest, lead := 0.0, ""
	for _, r := range lineup {
		if longest = max(longest, length(r)); r.System == keyloadName {
			lead = ratio(r, lineup)
		}
	}
	fmt.Fprintf(w, `<text y="18" font-size="14" font-weight="600">%s <tspan dx="4" fill="#0969da">%s</tspan></text>`+"\n", html.EscapeString(first.Workload), lead)
	fmt.Fprintf(w, `<text y="34" fill="#59636e">%s</text>`+"\n", unit)
	for i, r := range lineup {
		paint := `fill="none" stroke="#9aa4af"`
		if r.System == keyloadName {
			paint = `fill="#0969da"`
		} else if isSyncingPeer(r.System) {
			paint = `fill="#9aa4af"`
		}
		y, width := panelHead+i*rowHeight, max(1, barWidth*length(r)/longest)
		fmt.Fprintf(w, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="14" rx="2" %s/><text x="%.1f" y="%[1]d">%[8]s</text>`+"\n",
			y+12, html.EscapeString(r.System), labelWidth, y+1, width, paint, labelWidth+width+5, label(r))
	}
}
