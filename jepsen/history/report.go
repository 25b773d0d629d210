package history

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
)

//go:embed report.html
var reportTemplate string

// The size of a chart's plot, in the units of its SVG.
const chartWidth, chartHeight = 1000.0, 160.0

type chart struct {
	Title  string
	Ticks  []tick
	Series []series
}

type tick struct {
	At    float64
	Label string
}

type series struct{ Name, Path string }

// WriteReport writes a page, complete in itself, with the timeline of faults, throughput and
// latency, and the calls that led to each anomaly.
func (h *History) WriteReport(w io.Writer, summary string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	length := h.Now()
	x := func(at time.Duration) float64 { return math.Round(10*chartWidth*float64(at)/float64(length)) / 10 }
	page, err := template.New("report").Funcs(template.FuncMap{
		"x":       x,
		"span":    func(from, to time.Duration) float64 { return x(max(to-from, 0)) },
		"seconds": func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) },
		"join":    strings.Join,
		"json":    brief,
	}).Parse(reportTemplate)
	if err != nil {
		return err
	}
	var times []tick
	for i := range time.Duration(6) {
		times = append(times, tick{x(length * i / 5), fmt.Sprintf("%.0f s", (length * i / 5).Seconds())})
	}
	return page.Execute(w, struct {
		Summary   string
		Charts    []chart
		Times     []tick
		Episodes  []Episode
		Anomalies []Anomaly
	}{summary, charts(h.samples, length), times, h.episodes, h.anomalies})
}

func brief(m commands.Message) string {
	if m == nil {
		return ""
	}
	text, err := commands.EncodeJSON(m)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%.1500s", text)
}

func charts(samples []sample, length time.Duration) []chart {
	step := max(length/200, 250*time.Millisecond)
	count := int(length/step) + 1
	answered, failed, latencies := make([]float64, count), make([]float64, count), make([][]time.Duration, count)
	for _, s := range samples {
		if i := s.end / step; s.outcome == Answered {
			answered[i] += 1 / step.Seconds()
			latencies[i] = append(latencies[i], s.latency)
		} else {
			failed[i] += 1 / step.Seconds()
		}
	}
	path := func(height func(i int) float64) string {
		var d strings.Builder
		pen := "M"
		for i := range count {
			if math.IsNaN(height(i)) {
				pen = "M"
				continue
			}
			x := chartWidth * min(1, (float64(i)+0.5)*float64(step)/float64(length))
			fmt.Fprintf(&d, "%s%.1f %.1f", pen, x, chartHeight*(1-min(max(height(i), 0), 1)))
			pen = "L"
		}
		return d.String()
	}
	top := 100 * math.Ceil(max(slices.Max(answered), slices.Max(failed), 1)/100)
	// Latency runs from 0.1 ms to 10 s, on a logarithmic scale.
	quantile := func(q float64) func(int) float64 {
		return func(i int) float64 {
			if len(latencies[i]) == 0 {
				return math.NaN()
			}
			slices.Sort(latencies[i])
			return (math.Log10(latencies[i][int(q*float64(len(latencies[i])))].Seconds()) + 4) / 5
		}
	}
	var decades []tick
	for i, label := range []string{"10 s", "1 s", "100 ms", "10 ms", "1 ms", "0.1 ms"} {
		decades = append(decades, tick{chartHeight * float64(i) / 5, label})
	}
	return []chart{
		{"Calls a second", []tick{{0, fmt.Sprint(top)}, {chartHeight / 2, fmt.Sprint(top / 2)}, {chartHeight, "0"}}, []series{
			{"answered", path(func(i int) float64 { return answered[i] / top })},
			{"unavailable or unknown", path(func(i int) float64 { return failed[i] / top })},
		}},
		{"Latency of answered calls", decades, []series{{"median", path(quantile(0.5))}, {"99th percentile", path(quantile(0.99))}}},
	}
}
