package conn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/commands"
)

const (
	probeTimeout = 10 * time.Second
	// refusalPause is how long a refused key or certificate is believed without asking again.
	refusalPause = time.Second
	// followPause separates attempts to move to a leader, whose address may be out of reach.
	followPause = 2 * time.Second
)

// A router keeps one session current: with the leader if it can, else with any node that works.
type router struct {
	dialer        *dialer
	followsLeader bool
	ctx           context.Context
	cancel        context.CancelCauseFunc
	running       sync.WaitGroup
	current       atomic.Pointer[session]
	clock         clusterClock

	mu         sync.Mutex
	nodes      map[string]*node
	lastLeader string        // one more place to look when the current node fails
	changed    chan struct{} // closed when a probe ends
	threshold  failureThreshold
}

// A node is what the probes of one address have found.
type node struct {
	probing      bool
	notBefore    time.Time
	failingSince time.Time
	err          error
}

func newRouter(d *dialer, followsLeader bool) *router {
	r := &router{dialer: d, followsLeader: followsLeader, nodes: map[string]*node{}, changed: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	return r
}

func (r *router) close() {
	r.mu.Lock()
	r.cancel(ErrClosed)
	r.mu.Unlock()
	r.running.Wait()
}

// session returns the current session, and waits for one if need be. It fails when ctx ends, when
// the client is closed, when every node refuses the client, and soon after interrupt is ready.
func (r *router) session(ctx context.Context, interrupt <-chan struct{}) (*session, error) {
	if s := r.current.Load(); s.alive() {
		return s, nil
	}
	for start := time.Now(); ; {
		changed, refusal := r.probeAll()
		if s := r.current.Load(); s.alive() {
			return s, nil
		} else if refusal != nil {
			return nil, refusal
		} else if isReady(interrupt) && time.Since(start) > time.Second {
			return nil, errInterrupted
		}
		if err := r.sleep(ctx, Backoff(start), changed); err != nil {
			return nil, err
		}
	}
}

func (r *router) sleep(ctx context.Context, pause time.Duration, early <-chan struct{}) error {
	select {
	case <-time.After(pause):
	case <-early:
	case <-ctx.Done():
	case <-r.ctx.Done():
	}
	if r.ctx.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// probeAll probes all nodes at once, so that a silent one holds up nothing.
func (r *router) probeAll() (changed <-chan struct{}, refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.current.Load(); s.alive() && !s.unhealthy.Load() {
		return nil, nil
	}
	if r.lastLeader != "" {
		r.probe(r.lastLeader, nil)
	}
	refusals := 0
	for _, address := range r.dialer.addresses {
		if n := r.probe(address, nil); !n.probing && IsRefusal(n.err) {
			refusal = n.err
			refusals++
		}
	}
	if refusals < len(r.dialer.addresses) {
		refusal = nil
	}
	return r.changed, refusal
}

// followLeader tries to move from a working node to the leader that it names.
func (r *router) followLeader(from *session, leader string) {
	if r.followsLeader && leader != from.address && r.current.Load() == from && r.dialer.trusts(leader) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.probe(strings.Clone(leader), from) // It points into a message of any size.
	}
}

// probe opens a session in the background and switches to it if it is better, unless the address
// was just tried.
func (r *router) probe(address string, referrer *session) *node {
	n := r.nodes[address]
	if n == nil {
		n = &node{}
		r.nodes[address] = n
	}
	earliest := n.notBefore
	if referrer != nil && n.err != nil {
		earliest = earliest.Add(followPause)
	}
	if n.probing || time.Now().Before(earliest) || r.ctx.Err() != nil {
		return n
	}
	n.probing = true
	r.running.Go(func() {
		s, err := r.handshake(address)
		r.mu.Lock()
		defer r.mu.Unlock()
		if s != nil {
			if err == nil {
				err = r.checkCluster(s, referrer)
			}
			if r.prefers(s, err, referrer) {
				r.switchTo(s, referrer != nil)
			} else {
				s.cancel(errSwitched)
			}
		}
		n.recordProbe(err)
		close(r.changed)
		r.changed = make(chan struct{})
	})
	return n
}

func (n *node) recordProbe(err error) {
	if n.err == nil || err == nil {
		n.failingSince = time.Now()
	}
	n.probing, n.err, n.notBefore = false, err, time.Now().Add(Backoff(n.failingSince))
	if IsRefusal(err) {
		n.notBefore = time.Now().Add(refusalPause)
	}
}

// handshake returns a session if the node answers a ping, and an error unless the node is healthy.
func (r *router) handshake(address string) (*session, error) {
	s, err := r.openSession(address)
	if err != nil {
		return nil, err
	}
	timeout := time.AfterFunc(probeTimeout, func() { s.cancel(fmt.Errorf("%s: no answer in %v", address, probeTimeout)) })
	defer timeout.Stop()
	answer := <-s.start(ping, nil).done
	switch {
	case answer == nil:
		return nil, context.Cause(s.ctx)
	case answer.Problem != nil:
		return s, answer.Problem
	}
	s.notePong(answer)
	return s, nil
}

var errOtherCluster = errors.New("another cluster listens at the leader's address")

// INVARIANT(follows-only-own-cluster): An address that the user did not give is used only if the
// same cluster answers there. Through a tunnel, the leader's address can belong to another.
func (r *router) checkCluster(s, referrer *session) error {
	if referrer == nil {
		referrer = r.current.Load()
	}
	if !slices.Contains(r.dialer.addresses, s.address) && s.incarnation() != referrer.incarnation() {
		return errOtherCluster
	}
	return nil
}

// prefers decides whether a probed session is better than the current one.
func (r *router) prefers(s *session, probeErr error, referrer *session) bool {
	current := r.current.Load()
	switch {
	case r.ctx.Err() != nil:
		return false
	case !current.alive():
		// A node without a leader still serves local reads and its status, and may soon have one.
		return probeErr == nil || errors.Is(probeErr, commands.Unavailable) && slices.Contains(r.dialer.addresses, s.address)
	}
	return probeErr == nil && (current == referrer || current.unhealthy.Load())
}

func (r *router) switchTo(s *session, leads bool) {
	if leads {
		r.lastLeader = s.address
	}
	r.clock.observe(s.lastPong.Load().GetTime())
	if old := r.current.Swap(s); old.alive() && old.unhealthy.Load() {
		r.threshold.double()
		old.cancel(fmt.Errorf("%s: silent, or without a leader", old.address))
	} else if old != nil {
		old.drain()
	}
	r.running.Go(func() { r.monitor(s) })
}

// probeErrors says what is known to be wrong with the configured nodes.
func (r *router) probeErrors() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []string
	for _, address := range r.dialer.addresses {
		if n := r.nodes[address]; n != nil && n.err != nil {
			found = append(found, n.err.Error())
		} else if n != nil && n.probing {
			found = append(found, address+": no answer")
		}
	}
	return strings.Join(found, "; ")
}
