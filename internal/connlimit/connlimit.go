// Package connlimit bounds the open connections of a port. A full port makes room for a new connection
// by closing the one that has been idle longest, so that idle ones keep nobody out.
package connlimit

import (
	"crypto/tls"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/watch"
)

const (
	// minIdle spares a connection that is just about to send a request.
	minIdle     = time.Second
	recheckIdle = minIdle / 10
)

type listener struct {
	net.Listener
	limit  int
	began  time.Time
	closed atomic.Bool
	freed  watch.Signal

	mu   sync.Mutex
	open map[*conn]struct{}
}

// Listener returns one that has at most limit connections open, and one more that waits. One goroutine may
// accept from it. Its connections are idle until SetIdle says otherwise.
func Listener(inner net.Listener, limit int) net.Listener {
	return &listener{Listener: inner, limit: limit, began: time.Now(), freed: watch.NewSignal(), open: map[*conn]struct{}{}}
}

func (l *listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for c := (&conn{Conn: raw, port: l}); !l.closed.Load(); {
		admitted, idlest := l.admit(c)
		if admitted {
			return c, nil
		} else if idlest != nil {
			_ = idlest.Close() // Its owner may have been first.
			continue
		}
		select {
		case <-l.freed:
		case <-time.After(recheckIdle):
		}
	}
	_ = raw.Close() // Nothing was sent on it.
	return nil, net.ErrClosed
}

// admit counts a connection as open if there is room, and otherwise looks for one to close.
func (l *listener) admit(c *conn) (admitted bool, idlest *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// INVARIANT(ports-keep-to-their-share): Connections never take the descriptors of the store, the log or another port.
	if len(l.open) < l.limit {
		l.open[c] = struct{}{}
		SetIdle(c, true)
		return true, nil
	}
	earliest := l.age() - int64(minIdle)
	for other := range l.open {
		if since := other.idleSince.Load(); since < earliest {
			idlest, earliest = other, since
		}
	}
	return false, idlest
}

func (l *listener) Close() error {
	l.closed.Store(true)
	l.freed.Notify()
	return l.Listener.Close()
}

// busy is later than any time at which a connection became idle.
const busy = math.MaxInt64

func (l *listener) age() int64 { return int64(time.Since(l.began)) }

type conn struct {
	net.Conn
	port      *listener
	idleSince atomic.Int64
}

func (c *conn) Close() error {
	err := c.Conn.Close()
	c.port.mu.Lock()
	delete(c.port.open, c)
	c.port.mu.Unlock()
	c.port.freed.Notify()
	return err
}

// SetIdle says whether a connection, which may be inside TLS, can be closed without cutting a request short. It
// does nothing for one that is not from a Listener.
func SetIdle(c net.Conn, idle bool) {
	switch c := c.(type) {
	case *tls.Conn:
		SetIdle(c.NetConn(), idle)
	case *conn:
		if idle {
			c.idleSince.Store(c.port.age())
		} else {
			c.idleSince.Store(busy)
		}
	}
}
