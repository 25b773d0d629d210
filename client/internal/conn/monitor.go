package conn

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// ping is the operation that a node answers at once, saying whether it knows a leader. The
// keepalives of gRPC cannot serve: they come 10 s apart at best, and know nothing of leaders.
const ping = 0

const (
	pingInterval   = 200 * time.Millisecond
	minMissedPings = 2
)

func (s *session) notePong(answer *wire.Answer) {
	pong := new(wire.Pong)
	_ = pong.UnmarshalVTUnsafe(answer.Reply) // Without an incarnation, it matches no cluster's.
	s.lastPong.Store(pong)
}

func (s *session) incarnation() string { return s.lastPong.Load().GetIncarnation() }

// A failureThreshold is how many missed pings make a node unhealthy. It doubles while the client
// leaves node after node, so that a large request on a slow link gets through in the end.
type failureThreshold struct {
	raised int
	until  time.Time
}

func (t *failureThreshold) pings() int {
	if time.Now().After(t.until) {
		return minMissedPings
	}
	return t.raised
}

func (t *failureThreshold) double() {
	t.raised = 2 * t.pings()
	t.until = time.Now().Add(3 * time.Duration(t.raised) * pingInterval)
}

// monitor pings a session while it carries anything. An unhealthy session is not ended until a better
// one is found, so a slow cluster is merely slow. Counting pings rather than time keeps a pause
// of this process from being blamed on the node.
func (r *router) monitor(s *session) {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	var (
		pong       <-chan *wire.Answer
		leaderless bool
		missed     int
	)
	for {
		select {
		case <-s.ctx.Done():
			return
		case answer := <-pong:
			problem := answer.GetProblem()
			pong, leaderless = nil, problem != nil && errors.Is(problem, commands.Unavailable)
			if answer != nil && !leaderless {
				missed = 0
				s.unhealthy.Store(false)
			}
			if answer.GetReply() != nil {
				s.notePong(answer)
				r.clock.observe(s.lastPong.Load().Time)
			}
			continue
		case <-ticker.C:
		}
		if received := s.received.Swap(false); leaderless || pong != nil && !received {
			missed++
		} else {
			missed = 0
		}
		r.mu.Lock()
		unhealthy := missed >= r.threshold.pings()
		r.mu.Unlock()
		s.unhealthy.Store(unhealthy)
		busy, draining := s.state()
		switch {
		case draining && (unhealthy || !busy):
			s.cancel(fmt.Errorf("%s: %w", s.address, errSwitched))
		case unhealthy && busy:
			_, _ = r.probeAll() // The switch to a better node happens in the background.
		}
		if pong == nil && (busy || leaderless) {
			pong = s.start(ping, nil).done
		}
	}
}
