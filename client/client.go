// Package client is keyload's Go client.
//
// A Client finds the leader, and sends each request again, under the same command ID, until it has
// an answer or its context ends. So a write happens at most once, whichever nodes fail. When the
// context ends first, the error matches the context's, and also one of these:
//
//   - commands.Unavailable: the call certainly changed nothing.
//   - commands.UnknownWriteOutcome: it may have. commands.AsProblem(err).CommandId is the ID under
//     which to send it again.
//
// What a call returns is the caller's own, to keep or to change.
//
// Collection, Queue, Set and Topic work with the caller's own types. Call reaches every operation.
package client

import (
	"cmp"
	"context"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// ErrClosed is in the error of a call that Close cut short, or that came after it.
var ErrClosed = conn.ErrClosed

// A Client talks to one cluster, in one scope. It is safe for concurrent use, and is fastest when
// a whole program shares it.
type Client struct {
	conn conn.Conn
}

// Scope is where requests act, unless they say otherwise. An empty field means the default.
type Scope struct {
	Tenant, Database, Partition string
}

// New returns a client, which connects when it is first used.
func New(config Config) (*Client, error) {
	if config.IDLifetime != 0 && config.IDLifetime < conn.MinIDLifetime {
		return nil, commands.Validation.Errorf("IDLifetime is %v; give at least %v", config.IDLifetime, conn.MinIDLifetime)
	}
	c, err := conn.New(conn.Config{
		Addresses: config.Addresses, Key: config.Key, CAFile: config.CAFile, TLS: config.TLS,
		Plaintext: config.Plaintext, StayPut: config.StayPut,
	})
	if err != nil {
		return nil, err
	}
	c.Scope, c.Codec, c.IDLifetime = conn.Scope(config.Scope), config.Codec, cmp.Or(config.IDLifetime, c.IDLifetime)
	return &Client{*c}, nil
}

// Dial is New, and then waits until a node has accepted the key.
func Dial(ctx context.Context, config Config) (*Client, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if _, err := Call(ctx, c, commands.OpGetClusterStatus, &commands.PlainRequest{}); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connections, which a client shares with all that were derived from it. Its error
// is always nil.
func (c *Client) Close() error {
	c.conn.Close()
	return nil
}

// Scope returns the client's scope.
func (c *Client) Scope() Scope { return Scope(c.conn.Scope) }

// Tenant derives a client for another tenant. Deriving a client costs next to nothing.
func (c *Client) Tenant(name string) *Client {
	derived := *c
	derived.conn.Scope.Tenant = name
	return &derived
}

// Database derives a client for another database.
func (c *Client) Database(name string) *Client {
	derived := *c
	derived.conn.Scope.Database = name
	return &derived
}

// Partition derives a client for another partition.
func (c *Client) Partition(name string) *Client {
	derived := *c
	derived.conn.Scope.Partition = name
	return &derived
}

// Incarnation derives a client whose requests fail with TokenInvalidated unless the cluster is in
// this incarnation, which only a restore changes.
func (c *Client) Incarnation(incarnation string) *Client {
	derived := *c
	derived.conn.Incarnation = incarnation
	return &derived
}

// Local derives a client that reads the connected node's own copy, once that has reached
// minPosition. Such reads may be stale.
func (c *Client) Local(minPosition uint64) *Client {
	derived := *c
	derived.conn.Local, derived.conn.MinPosition = true, minPosition
	return &derived
}

// Codec derives a client whose handles use another codec.
func (c *Client) Codec(codec Codec) *Client {
	derived := *c
	derived.conn.Codec = codec
	return &derived
}

// linearizable undoes Local, for reads on which a write depends.
func (c *Client) linearizable() *Client { return &Client{*c.conn.Linearizable()} }

// Call runs any operation that has one reply:
//
//	page, err := client.Call(ctx, c, commands.OpReadStream, &commands.ReadStreamRequest{…})
//
// The client's scope fills in what the request's Meta leaves empty, and a write without a command
// ID gets a new one. The request itself is never changed.
func Call[Q commands.Request, R commands.Message](ctx context.Context, c *Client, op commands.Op[Q, R], request Q) (R, error) {
	return conn.Call(ctx, &c.conn, op, request, conn.CallOptions{})
}

// Do is Call for an operation that is chosen at run time. The request must be of op's type.
func (c *Client) Do(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
	return c.conn.Do(ctx, op, request, conn.CallOptions{})
}
