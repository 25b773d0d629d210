// Package history records what happened in a run, and shows it as a page.
package history

import (
	"slices"
	"sync"
	"time"

	"github.com/keyload/keyload/commands"
)

// An Outcome says what a caller learnt from one attempt.
type Outcome int

// The outcomes.
const (
	Answered    Outcome = iota // A success or a refusal.
	Unavailable                // Certainly not applied.
	Unknown                    // No answer came.
)

// A Call is one attempt at an operation.
type Call struct {
	Start, End     time.Duration // Since the run began.
	Workload       string
	Node, Via      string
	Operation      string
	Outcome        Outcome
	Request, Reply commands.Message
	Err            error
}

// An Episode is one or more faults, from the first one's start until the cluster served again.
type Episode struct {
	Faults                []string
	Notes                 []string
	Start, Healed, Served time.Duration
}

// An Anomaly is a broken promise.
type Anomaly struct {
	At     time.Duration
	Source string // The workload that found it, or "faults".
	Text   string
	Calls  []Call // The latest calls of that workload.
}

// A sample is what is kept of every call. Bodies are kept only for the latest.
type sample struct {
	end, latency time.Duration
	outcome      Outcome
}

const keptCalls = 300

// A History is safe for concurrent use.
type History struct {
	began time.Time

	mu        sync.Mutex
	samples   []sample
	latest    map[string][]Call
	episodes  []Episode
	anomalies []Anomaly
}

// New starts a history now.
func New() *History { return &History{began: time.Now(), latest: map[string][]Call{}} }

// Now gives the time since the history began.
func (h *History) Now() time.Duration { return time.Since(h.began) }

// AddCall records an attempt that has ended.
func (h *History) AddCall(c Call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples, sample{c.End, c.End - c.Start, c.Outcome})
	latest := append(h.latest[c.Workload], c)
	h.latest[c.Workload] = latest[max(0, len(latest)-keptCalls):]
}

// AddEpisode records an episode of faults.
func (h *History) AddEpisode(e Episode) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.episodes = append(h.episodes, e)
}

// AddAnomaly records a broken promise, with the calls that led to it.
func (h *History) AddAnomaly(source string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.anomalies = append(h.anomalies, Anomaly{h.Now(), source, err.Error(), slices.Clone(h.latest[source])})
}

// Episodes gives the episodes so far.
func (h *History) Episodes() []Episode {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.episodes)
}

// Anomalies gives the anomalies so far.
func (h *History) Anomalies() []Anomaly {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.anomalies)
}

// Count gives the number of calls with an outcome.
func (h *History) Count(outcome Outcome) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.samples {
		if s.outcome == outcome {
			n++
		}
	}
	return n
}
