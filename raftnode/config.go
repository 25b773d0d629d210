// Package raftnode replicates a state machine over a store with Raft. Any member takes commands
// and linearizable reads; commands and their outcomes are opaque bytes here.
package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

var (
	// ErrUnavailable means that a request certainly had no effect.
	ErrUnavailable = membership.ErrUnavailable
	// ErrUnknown means that a command may or may not have been applied.
	ErrUnknown = membership.ErrUnknown
	// ErrNoMember means that no member has the given name.
	ErrNoMember = membership.ErrNoMember
	// ErrRefused means that a change of membership or leadership would do harm, or cannot be made.
	ErrRefused = membership.ErrRefused
	// ErrDamaged is wrapped by the error of a node that stopped, or would not start, because its
	// files are damaged.
	ErrDamaged = raftlog.ErrDamaged
	// ErrRemoved is wrapped by the error of a node that stopped because it is no longer a member.
	ErrRemoved = membership.ErrRemoved
)

// SecretsDir is the sub-folder of a data folder that may hold secrets before the first start.
const SecretsDir = folder.SecretsDir

// Machine is the deterministic state machine.
type Machine = replica.Machine

const (
	defaultLogBytes     int64 = 256 << 20
	defaultMinFreeBytes int64 = 256 << 20
	defaultQueueBytes   int64 = 64 << 20
)

// Config describes one member.
type Config struct {
	// Name is unique in the cluster. An empty node replaces any member of its name.
	Name string
	// Dir is the data folder. It is created if absent.
	Dir string
	// Listener takes connections from other members, and the node closes it. If it is nil, the
	// node listens on Bind.
	Listener net.Listener
	Bind     string
	// Advertise is the host:port that others dial. It defaults to the listener's address.
	Advertise string
	// Peers are Raft addresses of the members, with or without this node's. An empty node without
	// peers forms a cluster of one, unless a cluster calls it within half a second.
	Peers   []string
	Secrets *secrets.Secrets
	// GRPC, HTTP and Release are what Status reports about this member.
	GRPC, HTTP, Release string
	// MaxVersion is the newest version of a cluster that the machine can run. Zero means 1.
	MaxVersion uint32
	// Skip has commands that the cluster may refuse unrun, each only if it panics here.
	Skip []Skip
	// Archives says that the log is copied while this node leads, and so is kept until NoteArchived says that it was.
	Archives bool
	// Logger defaults to one that discards.
	Logger *slog.Logger
	// Store tunes the store. The node sets OnFailure itself.
	Store store.Options
	// LogBytes is about how much log is kept for members that lag; one that lags further is sent a
	// snapshot. It defaults to 256 MiB.
	LogBytes int64
	// MinFreeBytes is the free space below which LowDisk is true. It defaults to 256 MiB.
	MinFreeBytes int64
	// QueueBytes bounds the commands that wait for the log. It defaults to 64 MiB.
	QueueBytes int64

	wall func() time.Time
}

// complete checks the settings, fills in the defaults, and takes the port.
func (c *Config) complete() (err error) {
	if c.Name == "" || c.Dir == "" || c.Secrets == nil {
		return errors.New("a node needs a name, a data folder and secrets")
	}
	for _, addr := range c.Peers {
		if _, port, err := net.SplitHostPort(addr); err != nil || port == "" {
			return fmt.Errorf("the peer %q is not an address; write it as host:port", addr)
		}
	}
	if c.Listener == nil {
		if c.Listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", cmp.Or(c.Bind, "127.0.0.1:0")); err != nil {
			return fmt.Errorf("take the Raft port: %w; stop what uses it, or choose another address", err)
		}
	}
	c.Advertise = cmp.Or(c.Advertise, c.Listener.Addr().String())
	host, _, err := net.SplitHostPort(c.Advertise)
	if err != nil || slices.ContainsFunc(c.Peers, func(addr string) bool { return addr != c.Advertise }) && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return fmt.Errorf("other members cannot dial %q; advertise a host name or address of this machine", c.Advertise)
	}
	if c.wall == nil {
		c.wall = fault.Now
	}
	c.MaxVersion = max(c.MaxVersion, 1)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.QueueBytes = cmp.Or(c.QueueBytes, defaultQueueBytes)
	c.LogBytes = cmp.Or(c.LogBytes, fault.Tune("log-bytes", defaultLogBytes))
	c.MinFreeBytes = cmp.Or(c.MinFreeBytes, fault.Tune("min-free-bytes", defaultMinFreeBytes))
	return nil
}
