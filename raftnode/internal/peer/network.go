// Package peer carries requests between the members of a cluster, over mutual TLS on one port.
package peer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/keyload/keyload/internal/connlimit"
	"github.com/keyload/keyload/internal/fault"
)

const (
	protocol     = "keyload-peer/1"
	dialTimeout  = 3 * time.Second
	chunkTimeout = 15 * time.Second
	maxIdle      = 8
	idleTimeout  = time.Minute
)

// CallTimeout suits a small request that is answered at once. It is generous, as a call that times
// out costs its connection.
const CallTimeout = 3 * time.Second

// ErrNotSent is wrapped by the error of a request that certainly did not reach a handler.
var ErrNotSent = errors.New("no connection")

// RemoteError is an error that the other node's handler returned.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// Target is a node to call. With an empty ID, whichever node has the address answers.
type Target struct{ ID, Addr string }

// Request is one call, as its handler sees it.
type Request struct {
	From string // The caller's ID.
	Kind Kind
	Body []byte // The handler may keep it.
	conn *conn
}

// Stream reads what the caller of Network.Stream writes.
func (r Request) Stream() io.Reader { return &chunkReader{conn: r.conn} }

// Handler answers a request. An error also ends the connection.
type Handler func(Request) ([]byte, error)

type hello struct{ From, To string }

// Network is one node's end of all its connections.
type Network struct {
	id       string
	listener net.Listener
	tls      *tls.Config
	ctx      context.Context // Ends at Close, and takes every connection with it.
	cancel   context.CancelFunc
	serving  sync.WaitGroup

	mu   sync.Mutex
	idle map[Target][]*conn
	// dialling holds a channel for each dial under way, which closes at its end.
	dialling map[Target]chan struct{}
	trips    map[string][]time.Duration // By address.
}

// New returns the network of the node with the given ID. It owns the listener.
func New(id string, listener net.Listener, config *tls.Config) *Network {
	n := &Network{id: id, listener: listener, tls: config.Clone(), idle: map[Target][]*conn{}, dialling: map[Target]chan struct{}{}}
	n.trips = map[string][]time.Duration{}
	n.tls.NextProtos = []string{protocol}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Serve starts answering requests.
func (n *Network) Serve(handle Handler) {
	n.serving.Go(func() {
		for n.ctx.Err() == nil {
			raw, err := n.listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(50 * time.Millisecond) // Out of descriptors, most likely.
				continue
			}
			n.serving.Go(func() { n.serve(newConn(raw, tls.Server, n.tls), handle) })
		}
	})
}

func (n *Network) serve(c *conn, handle Handler) {
	defer c.close()
	defer context.AfterFunc(n.ctx, c.close)()
	from, err := n.greet(c)
	var reply []byte
	for err == nil {
		if c.write(kindReply, reply) != nil {
			return
		}
		request := Request{From: from, conn: c}
		if request.Kind, request.Body, err = c.read(); err != nil {
			return
		}
		reply, err = handle(request)
	}
	_ = c.write(kindError, []byte(err.Error())) // The caller may be gone.
}

func (n *Network) greet(c *conn) (from string, err error) {
	c.allow(dialTimeout)
	_, body, err := c.read()
	if err != nil {
		return "", err
	}
	var h hello
	if err := json.Unmarshal(body, &h); err != nil {
		return "", err
	}
	// INVARIANT(emptied-node-is-a-stranger): A node that lost its data has a new ID, and takes no
	// message, least of all a request for its vote, that was meant for its former self.
	if h.To != "" && h.To != n.id {
		return "", fmt.Errorf("this address now belongs to %s, not %s", n.id, h.To)
	}
	c.allow(0)
	connlimit.SetIdle(c.socket.Conn, false) // A member keeps few.
	return h.From, nil
}

// Call sends the parts as one request and returns the reply. A zero timeout is no limit. Unless its
// kind has Once, the request may be repeated: a connection may be from before the other node
// restarted, and that shows only when it is used.
func (n *Network) Call(ctx context.Context, to Target, kind Kind, timeout time.Duration, parts ...[]byte) ([]byte, error) {
	var reused bool
	var sent time.Time
	send := func(c *conn) error {
		reused, sent = !c.idle.IsZero(), time.Now()
		c.allow(timeout)
		return c.write(kind, parts...)
	}
	reply, err := n.exchange(ctx, to, send)
	if err == nil && kind == KindReport {
		n.noteRoundTrip(to.Addr, sent)
	}
	// INVARIANT(changes-are-sent-once): A refusal of a second try never hides that a first arrived.
	if !reused || !broke(err) || kind&Once != 0 {
		return reply, err
	}
	reply, again := n.exchange(ctx, to, send)
	if errors.Is(again, ErrNotSent) {
		return nil, err // The first try may have arrived.
	}
	return reply, again
}

func broke(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// Stream is Call with a request that write continues. The timeout starts when write is done.
func (n *Network) Stream(ctx context.Context, to Target, kind Kind, timeout time.Duration, head []byte, write func(io.Writer) error) ([]byte, error) {
	return n.exchange(ctx, to, func(c *conn) error {
		c.allow(chunkTimeout)
		if err := c.write(kind, head); err != nil {
			return err
		}
		if err := write(chunkWriter{c}); err != nil {
			return err
		}
		c.allow(timeout)
		return c.write(kindChunk)
	})
}

func (n *Network) exchange(ctx context.Context, to Target, send func(*conn) error) (reply []byte, err error) {
	c, err := n.connect(ctx, to)
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", ErrNotSent, to.Addr, err)
	}
	began, release := time.Now(), context.AfterFunc(ctx, c.close)
	if err = send(c); err == nil {
		reply, err = c.readReply()
	}
	if release() && err == nil {
		n.keep(to, c)
		return reply, nil
	}
	c.close()
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		// Those that have not worked since most likely broke too.
		n.closeIdle(func(t Target, c *conn) bool { return t == to && c.idle.Before(began) })
	}
	return reply, err
}

// connect dials a node once at a time. On a machine that is already slow, a handshake for each call
// that finds the connections busy would keep it slow.
func (n *Network) connect(ctx context.Context, to Target) (*conn, error) {
	if err := errors.Join(ctx.Err(), n.ctx.Err()); err != nil {
		return nil, err
	}
	c, other := n.reuse(to)
	if c != nil {
		return c, nil
	}
	waiting, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for ; other != nil; c, other = n.reuse(to) {
		select {
		case <-other:
		case <-waiting.Done():
			return nil, waiting.Err()
		}
	}
	if c != nil {
		return c, nil
	}
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		close(n.dialling[to])
		delete(n.dialling, to)
	}()
	return n.dial(ctx, to)
}

func (n *Network) dial(ctx context.Context, to Target) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", fault.Route(to.Addr))
	if err != nil {
		return nil, err
	}
	c := newConn(raw, tls.Client, n.tls)
	release := context.AfterFunc(ctx, c.close)
	body, err := json.Marshal(hello{From: n.id, To: to.ID})
	if err == nil {
		err = c.tls.Handshake()
	}
	sent := time.Now()
	if err == nil {
		err = c.write(kindHello, body)
	}
	if err == nil {
		_, err = c.readReply()
	}
	if !release() {
		return nil, ctx.Err()
	} else if err != nil {
		c.close()
		return nil, err
	}
	n.noteRoundTrip(to.Addr, sent)
	return c, nil
}

// reuse returns an idle connection, or else another caller's dial to wait for. If it returns
// neither, it is this caller's turn to dial.
func (n *Network) reuse(to Target) (*conn, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if idle := n.idle[to]; len(idle) > 0 {
		n.idle[to] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	other := n.dialling[to]
	if other == nil {
		n.dialling[to] = make(chan struct{})
	}
	return nil, other
}

func (n *Network) keep(to Target, c *conn) {
	c.idle = time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil || len(n.idle[to]) >= maxIdle {
		c.close()
		return
	}
	n.idle[to] = append(n.idle[to], c)
}

func (n *Network) closeIdle(which func(Target, *conn) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for to, idle := range n.idle {
		for len(idle) > 0 && which(to, idle[0]) {
			idle[0].close()
			idle = idle[1:]
		}
		if n.idle[to] = idle; len(idle) == 0 {
			delete(n.idle, to)
		}
	}
}

// Prune closes the connections that nobody has used for a while.
func (n *Network) Prune() {
	n.closeIdle(func(_ Target, c *conn) bool { return time.Since(c.idle) > idleTimeout })
}

// Close stops listening and ends all connections but those of calls under way, which end with
// their contexts. Wait returns once no handler runs any more.
func (n *Network) Close() {
	n.cancel()
	_ = n.listener.Close() // Nothing is left to do about a failure.
	n.closeIdle(func(Target, *conn) bool { return true })
}

// Wait waits, after Close, for the handlers to return.
func (n *Network) Wait() { n.serving.Wait() }

// CallJSON is Call for requests and replies that are rare enough to be sent as JSON.
func (n *Network) CallJSON(ctx context.Context, to Target, kind Kind, timeout time.Duration, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if body, err = n.Call(ctx, to, kind, timeout, body); err != nil {
		return err
	}
	return json.Unmarshal(body, reply)
}

// AnswerJSON answers a request from CallJSON.
func AnswerJSON[In, Out any](r Request, answer func(In) (Out, error)) ([]byte, error) {
	var in In
	if err := json.Unmarshal(r.Body, &in); err != nil {
		return nil, err
	}
	out, err := answer(in)
	if err != nil {
		return nil, err
	}
	return json.Marshal(out)
}
