package grpc

import (
	"net"
	"sync"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/credentials"

	"github.com/keyload/keyload/api/internal/membudget"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/connlimit"
)

// smallIntake, with one more read and a call, stays below the floor of an account.
const smallIntake = membudget.Floor / 4

// meteredCredentials put a meter on each connection, inside its TLS.
type meteredCredentials struct {
	credentials.TransportCredentials
	memory *membudget.Budget
}

// meteredInfo is how a call finds its connection's meter.
type meteredInfo struct {
	credentials.AuthInfo
	meter *meter
}

func (c meteredCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	m := &meter{Conn: conn, raw: raw, account: c.memory.Open(func() { _ = raw.Close() })}
	m.frames.skip = len(http2.ClientPreface)
	return m, meteredInfo{info, m}, nil
}

// meter counts the bytes of messages that are still arriving. gRPC buffers up to a whole message
// for every call before a handler sees any of it, and offers no bound on their sum.
type meter struct {
	net.Conn
	raw     net.Conn
	account *membudget.Account
	frames  frameScanner

	mu       sync.Mutex
	arriving int
	calls    int
}

func (m *meter) Read(p []byte) (int, error) {
	// A connection with little on its way in is always read: that is how its replies get out.
	// INVARIANT(arriving-bytes-are-bounded): A full node reads no more of a large message.
	if m.change(0) > smallIntake && !m.account.AwaitIntake(commands.MaxMessageBytes) {
		return 0, net.ErrClosed
	}
	n, err := m.Conn.Read(p)
	m.change(m.frames.data(p[:n]))
	return n, err
}

func (m *meter) Close() error {
	m.account.Close()
	return m.Conn.Close()
}

// received notes that a handler has taken a message, which came with a prefix of five bytes.
func (m *meter) received(size int) {
	if m.change(0) > smallIntake {
		m.account.EndTurn()
	}
	m.change(-size - 5)
}

func (m *meter) change(n int) (arriving int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n = max(n, -m.arriving); n != 0 {
		m.arriving += n
		m.account.Add(n)
	}
	return m.arriving
}

func (m *meter) opened() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls++
	connlimit.SetIdle(m.raw, false)
}

// ended forgets what the remaining calls cannot be holding: gRPC drops, unseen, what has arrived
// for a call that ends.
func (m *meter) ended() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls--
	connlimit.SetIdle(m.raw, m.calls == 0)
	if dropped := m.arriving - m.calls*maxArriving; dropped > 0 {
		m.arriving -= dropped
		m.account.Release(dropped)
	}
}

// frameScanner follows the frames of HTTP/2 just far enough to tell data from the rest.
type frameScanner struct {
	header [9]byte
	filled int  // Bytes of the next header.
	skip   int  // Bytes until the next header.
	isData bool // Of the bytes to skip.
}

// data returns how many of the next bytes of the connection are the payload of DATA frames.
func (f *frameScanner) data(p []byte) (count int) {
	for len(p) > 0 {
		n := min(f.skip, len(p))
		if f.skip, p = f.skip-n, p[n:]; f.isData {
			count += n
		}
		n = copy(f.header[f.filled:], p)
		if f.filled, p = f.filled+n, p[n:]; f.filled == len(f.header) {
			f.filled = 0
			f.skip = int(f.header[0])<<16 | int(f.header[1])<<8 | int(f.header[2])
			f.isData = http2.FrameType(f.header[3]) == http2.FrameData
		}
	}
	return count
}
