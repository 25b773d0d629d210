package client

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
	beat     = 200 * time.Millisecond
	minBeats = 2
)

func (s *session) incarnation() string {
	var cut commands.Cut
	_ = cut.UnmarshalVTUnsafe(s.identity.Load().GetReply()) // Without one, it matches no cluster's.
	return cut.Incarnation
}

// patience is how many bad beats make a node sick. It doubles while node after node is given up,
// so that a large request on a slow link gets through in the end.
type patience struct {
	beats int
	until time.Time
}

func (p *patience) limit() int {
	if time.Now().After(p.until) {
		return minBeats
	}
	return p.beats
}

func (p *patience) spend() {
	p.beats = 2 * p.limit()
	p.until = time.Now().Add(3 * time.Duration(p.beats) * beat)
}

// monitor pings a session while it carries anything. A sick session is not ended until a better
// one is found, so a slow cluster is merely slow. Counting beats rather than time keeps a pause
// of this process from being blamed on the node.
func (r *router) monitor(s *session) {
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	var (
		pong       <-chan *wire.Answer
		leaderless bool
		badBeats   int
	)
	for {
		select {
		case <-s.ctx.Done():
			return
		case answer := <-pong:
			problem := answer.GetProblem()
			pong, leaderless = nil, problem != nil && errors.Is(problem, commands.Unavailable)
			if answer != nil && !leaderless {
				badBeats = 0
				s.sick.Store(false)
			}
			if answer.GetReply() != nil {
				s.identity.Store(answer)
			}
			continue
		case <-ticker.C:
		}
		if heard := s.heard.Swap(false); leaderless || pong != nil && !heard {
			badBeats++
		} else {
			badBeats = 0
		}
		r.mu.Lock()
		sick := badBeats >= r.patience.limit()
		r.mu.Unlock()
		s.sick.Store(sick)
		busy, retired := s.state()
		switch {
		case retired && (sick || !busy):
			s.cancel(fmt.Errorf("%s: %w", s.address, errRetired))
		case sick && busy:
			_, _ = r.seek() // A better node is adopted in the background.
		}
		if pong == nil && (busy || leaderless) {
			pong = s.start(ping, nil).done
		}
	}
}
