package conn

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// legBytes leaves room, within nginx's default limit of 1 MiB on a request, for later pings and cancellations.
const legBytes = 900 << 10

// A leg is one gRPC stream of a session. To a proxy it is one request, whose size it may limit. So through a
// proxy a session goes on in a new leg before that is reached, and otherwise it has just one.
type leg struct {
	stream grpc.ClientStream // Set by the sender, before the leg's first message.

	// These are guarded by the session's lock.
	firstTag     uint64
	bytes, calls int // sent in all
	unanswered   int
}

func (l *leg) add(c *wire.Call, size int) {
	if l.bytes += size; c.Cancel {
		return
	}
	l.firstTag, l.calls, l.unanswered = cmp.Or(l.firstTag, c.Tag), l.calls+1, l.unanswered+1
}

// legFor returns the leg for a call, which is new if the last has no room. The caller holds the lock.
func (s *session) legFor(c *wire.Call, size int) *leg {
	oldest, last := s.legs[0], s.legs[len(s.legs)-1]
	switch {
	case c.Cancel:
		for _, l := range slices.Backward(s.legs) {
			if l.calls > 0 && l.firstTag <= c.Tag {
				return l
			}
		}
	// The oldest leg is the one to watch, since a proxy may lead each to another node.
	case c.Operation == ping && oldest != last && oldest.calls > 1:
		return oldest
	case last.calls > 0 && last.bytes+size > legBytes && s.proxied.Load():
		last = new(leg)
		s.legs = append(s.legs, last)
	}
	return last
}

// noteAnswers follows each message that arrives. The caller holds the lock.
func (s *session) noteAnswers(l *leg, count int) {
	if l == s.legs[0] {
		s.received.Store(true)
	}
	if l.unanswered -= count; l.unanswered == 0 && len(s.legs) > 1 {
		s.wake.Notify()
	}
}

// takeFinishedLegs removes those that have a successor, and no call left.
func (s *session) takeFinishedLegs() (finished []*leg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.legs[len(s.legs)-1]
	s.legs = slices.DeleteFunc(s.legs, func(l *leg) bool {
		if l != last && l.unanswered == 0 {
			finished = append(finished, l)
			return true
		}
		return false
	})
	return finished
}

// endLeg reports whether the session outlives the end of a leg.
func (s *session) endLeg(l *leg, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.legs, l) {
		return true
	}
	// gRPC gives a proxy's HTTP status only as text.
	if l.calls != 1 || !strings.Contains(status.Convert(err).Message(), "server: 413") {
		return false
	}
	if c := s.open[l.firstTag]; c != nil {
		delete(s.open, l.firstTag)
		c.done <- &wire.Answer{Tag: proxyTag, Problem: commands.BudgetExceeded.Errorf(
			"the proxy at %s refuses a request of %d bytes; raise its limit (in nginx, set client_max_body_size 0), or send less at once", s.address, len(c.wire.Request))}
	}
	l.bytes, l.unanswered = legBytes, 0
	s.wake.Notify()
	return true
}

// proxyTag marks an answer that stands for a proxy's refusal. No call has it.
const proxyTag = 0
