package peer

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/keyload/keyload/internal/varint"
)

const (
	headerBytes = 5 // A frame is its kind, the length of its body, and the body.
	maxFrame    = 1 << 30
	bufferBytes = 64 << 10
	recordBytes = 16 << 10 // The most that TLS puts in a record.
	chunkBytes  = 256 << 10
)

// socket sits below TLS, which would otherwise make a system call for each record.
type socket struct {
	net.Conn
	in      *bufio.Reader
	pending []byte
	corked  bool
}

func (s *socket) Read(p []byte) (int, error) { return s.in.Read(p) }

func (s *socket) Write(p []byte) (int, error) {
	if !s.corked {
		return s.Conn.Write(p)
	}
	if s.pending = append(s.pending, p...); len(s.pending) >= chunkBytes {
		return len(p), s.flush()
	}
	return len(p), nil
}

func (s *socket) flush() error {
	_, err := s.Conn.Write(s.pending)
	s.pending = s.pending[:0]
	return err
}

// conn carries one request at a time, written and answered with no goroutine in between.
type conn struct {
	socket *socket
	tls    *tls.Conn
	out    *bufio.Writer
	header [headerBytes]byte
	idle   time.Time
}

func newConn(raw net.Conn, secure func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *conn {
	s := &socket{Conn: raw, in: bufio.NewReaderSize(raw, bufferBytes)}
	c := &conn{socket: s, tls: secure(s, config)}
	c.out = bufio.NewWriterSize(c.tls, recordBytes)
	return c
}

// close skips the farewell of TLS, which could block. Frames carry their own length.
func (c *conn) close() { _ = c.socket.Close() }

// allow sets the time left for reading and writing. Zero is no limit.
func (c *conn) allow(timeout time.Duration) {
	var deadline time.Time
	if timeout > 0 {
		deadline = time.Now().Add(timeout)
	}
	_ = c.socket.SetDeadline(deadline) // It fails on a closed socket, as will the next use.
}

func (c *conn) write(kind Kind, parts ...[]byte) error {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size > maxFrame {
		return fmt.Errorf("a message of %d bytes is too large for a peer", size)
	}
	c.socket.corked = true
	defer func() { c.socket.corked = false }()
	_, _ = c.out.Write(binary.BigEndian.AppendUint32(append(c.header[:0], byte(kind)), uint32(size))) // Flush reports errors.
	for _, part := range parts {
		_, _ = c.out.Write(part)
	}
	if err := c.out.Flush(); err != nil {
		return err
	}
	return c.socket.flush()
}

// read returns a body that the caller owns.
func (c *conn) read() (Kind, []byte, error) {
	if _, err := io.ReadFull(c.tls, c.header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(c.header[1:])
	if size > maxFrame {
		return 0, nil, varint.ErrMalformed
	}
	body := make([]byte, size)
	_, err := io.ReadFull(c.tls, body)
	return Kind(c.header[0]), body, err
}

func (c *conn) readReply() ([]byte, error) {
	kind, body, err := c.read()
	switch {
	case err != nil:
		return nil, err
	case kind == kindError:
		return nil, RemoteError(body)
	case kind != kindReply:
		return nil, varint.ErrMalformed
	}
	return body, nil
}

// chunkWriter sends a stream of unknown length, which an empty chunk ends.
type chunkWriter struct{ conn *conn }

func (w chunkWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; rest = rest[min(len(rest), chunkBytes):] {
		w.conn.allow(chunkTimeout)
		if err := w.conn.write(kindChunk, rest[:min(len(rest), chunkBytes)]); err != nil {
			return len(p) - len(rest), err
		}
	}
	return len(p), nil
}

type chunkReader struct {
	conn  *conn
	rest  []byte
	ended bool
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 && !r.ended {
		r.conn.allow(chunkTimeout)
		kind, body, err := r.conn.read()
		r.conn.allow(0)
		if err != nil {
			return 0, fmt.Errorf("the stream broke off: %w", err)
		} else if kind != kindChunk {
			return 0, varint.ErrMalformed
		}
		r.rest, r.ended = body, len(body) == 0
	}
	if r.ended {
		return 0, io.EOF
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
