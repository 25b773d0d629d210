package remote

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/cmd/keyload/internal/contexts"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/commands"
)

// grace lets a command follow `keyload serve &` in a script.
const grace = time.Second

// A Cluster is a client, with the user's timeout.
type Cluster struct {
	*client.Client
	Addresses []string
	Timeout   time.Duration

	timeoutGiven bool
}

// Connect returns a client for the target. Where nothing listens it fails quickly, since the
// client would keep trying until its timeout.
func (t *Target) Connect() (*Cluster, error) {
	if t.timeout <= 0 {
		return nil, options.Usagef("--timeout must be longer than zero")
	}
	for deadline := time.Now().Add(grace); ; time.Sleep(50 * time.Millisecond) {
		c, err := t.Resolve()
		if err == nil {
			if err = nobodyListens(c.Addresses); err == nil {
				return t.open(c)
			}
		} else if !errors.Is(err, contexts.ErrNoLocal) {
			return nil, err
		}
		if time.Now().After(deadline) {
			return nil, err
		}
	}
}

func (t *Target) open(c contexts.Context) (*Cluster, error) {
	opened, err := client.New(client.Config{
		Addresses: c.Addresses, Key: c.Key, CAFile: c.CAFile, Plaintext: c.Plaintext,
		IDLifetime: 24 * time.Hour, // A person may come back to an unknown outcome tomorrow.
		Scope:      client.Scope{Tenant: c.Tenant, Database: c.Database, Partition: c.Partition},
	})
	if err != nil {
		return nil, err
	}
	return &Cluster{opened, c.Addresses, t.timeout, t.Flags.Changed("timeout")}, nil
}

// nobodyListens returns an error only if that is certain of every address.
func nobodyListens(addresses []string) error {
	results := make(chan error, len(addresses))
	for _, address := range addresses {
		go func() {
			conn, err := net.DialTimeout("tcp", strings.TrimSpace(address), grace)
			if err == nil {
				_ = conn.Close()
			}
			results <- err
		}()
	}
	cause := "nothing listens at"
	for range addresses {
		err := <-results
		if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
			cause = "there is no such host, or nothing listens, at"
		} else if !errors.Is(err, syscall.ECONNREFUSED) {
			return nil
		}
	}
	return commands.Unavailable.Errorf("%s %s; start the cluster with `keyload serve`, or correct --addr or KEYLOAD_ADDR", cause, strings.Join(addresses, ","))
}

// Call is client.Call, within the timeout.
func Call[Q commands.Request, R commands.Message](ctx context.Context, c *Cluster, op commands.Op[Q, R], request Q) (R, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	return client.Call(ctx, c.Client, op, request)
}

// RunLong runs work that takes as long as the data is large. Unless the user gave --timeout, that
// bounds only the wait for a cluster that can serve.
func (c *Cluster) RunLong(ctx context.Context, work func(context.Context) error) error {
	if c.timeoutGiven {
		ctx, cancel := context.WithTimeout(ctx, c.Timeout)
		defer cancel()
		return work(ctx)
	}
	probe := &commands.ListRequest{Paging: &commands.Paging{Limit: 1}}
	if _, err := Call(ctx, c, commands.OpListDatabases, probe); errors.Is(err, commands.Unavailable) {
		return commands.Unavailable.Errorf("the cluster at %s cannot serve, and nothing was changed; see `keyload cluster status`", strings.Join(c.Addresses, ","))
	}
	return work(ctx)
}

// DescribeScope says where a request acts, for a user who is asked to confirm it.
func (c *Cluster) DescribeScope(meta *commands.Meta) string {
	return "partition " + cmp.Or(meta.GetPartition(), c.Scope().Partition, commands.Default) + " of " + c.DescribeDatabase(meta)
}

// DescribeDatabase is DescribeScope for a request that acts in all partitions.
func (c *Cluster) DescribeDatabase(meta *commands.Meta) string {
	scope := c.Scope()
	place := "database " + cmp.Or(meta.GetDatabase(), scope.Database, commands.Default)
	if tenant := cmp.Or(meta.GetTenant(), scope.Tenant); tenant != "" {
		place += " of tenant " + tenant
	}
	return place + " at " + c.Addresses[0]
}
