// Package network carries TCP connections through proxies on loopback, which can stall or delay
// either direction.
package network

import (
	"net"
	"sync"
	"time"
)

// Health is how a link behaves. The zero value is a sound link.
type Health struct {
	// Bytes in a held direction wait, as TCP's would behind a partition, and arrive late if the
	// connection is still open when the link heals.
	HoldRequests, HoldReplies bool
	Delay                     time.Duration
}

// A Link forwards the connections made to its own address to one target.
type Link struct {
	listener net.Listener
	target   string

	mu      sync.Mutex
	changed sync.Cond
	health  Health
	conns   map[net.Conn]bool
}

// NewLink starts a sound link to target.
func NewLink(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, target: target, conns: map[net.Conn]bool{}}
	l.changed.L = &l.mu
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go l.forward(caller)
		}
	}()
	return l, nil
}

// Addr is where to dial in place of the target.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// Set changes how the link behaves.
func (l *Link) Set(health Health) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.health = health
	l.changed.Broadcast()
}

// Reset breaks the open connections, and so loses the bytes that are held.
func (l *Link) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		_ = conn.Close()
	}
	clear(l.conns)
	l.changed.Broadcast()
}

// Close ends the link and its connections.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Reset()
}

func (l *Link) forward(caller net.Conn) {
	defer caller.Close()
	callee, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	defer callee.Close()
	l.mu.Lock()
	l.conns[caller], l.conns[callee] = true, true
	l.mu.Unlock()

	var directions sync.WaitGroup
	directions.Go(func() { l.carry(caller, callee, func(h Health) bool { return h.HoldRequests }) })
	directions.Go(func() { l.carry(callee, caller, func(h Health) bool { return h.HoldReplies }) })
	directions.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, caller)
	delete(l.conns, callee)
}

// carry copies one direction. News of a close is held and delayed like any bytes.
func (l *Link) carry(from, to net.Conn, held func(Health) bool) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		l.mu.Lock()
		for held(l.health) && l.conns[from] {
			l.changed.Wait()
		}
		delay := l.health.Delay
		l.mu.Unlock()
		time.Sleep(delay)
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
