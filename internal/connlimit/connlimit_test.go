package connlimit_test

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyload/keyload/internal/connlimit"
)

// pipes always has a caller who waits.
type pipes struct {
	net.Listener
	callers []net.Conn
}

func (p *pipes) Accept() (net.Conn, error) {
	caller, served := net.Pipe()
	p.callers = append(p.callers, caller)
	return served, nil
}

func (*pipes) Close() error { return nil }

func (p *pipes) closed() (numbers string) {
	for i, c := range p.callers {
		_ = c.SetReadDeadline(time.Now())
		if _, err := c.Read(nil); errors.Is(err, io.EOF) {
			numbers += string(rune('0' + i))
		}
	}
	return numbers
}

func TestAFullPortClosesOnlyItsIdlestConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := new(pipes)
		port := connlimit.Listener(inner, 3)
		accept := func(wantWait time.Duration, wantClosed string) net.Conn {
			t.Helper()
			start := time.Now()
			c, err := port.Accept()
			if waited := time.Since(start).Truncate(time.Second); err != nil || waited != wantWait || inner.closed() != wantClosed {
				t.Fatalf("after %v, %q are closed: %v", waited, inner.closed(), err)
			}
			connlimit.SetIdle(c, false)
			return c
		}
		first, second, third := accept(0, ""), accept(0, ""), accept(0, "")
		connlimit.SetIdle(third, true)
		time.Sleep(time.Millisecond)
		connlimit.SetIdle(second, true)
		accept(time.Second, "2")
		accept(0, "12")

		time.AfterFunc(time.Minute, func() { _ = first.Close() })
		accept(time.Minute, "012")

		time.AfterFunc(time.Minute, func() { _ = port.Close() })
		if _, err := port.Accept(); !errors.Is(err, net.ErrClosed) || inner.closed() != "0126" {
			t.Fatalf("%q are closed: %v", inner.closed(), err)
		}
	})
}
