package server

import (
	"cmp"
	"log/slog"
	"net"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/raftnode"
)

// The defaults of a Config.
const (
	DefaultName = "n1"
	DefaultData = "keyload-data"
	DefaultGRPC = "127.0.0.1:7400"
	DefaultHTTP = "127.0.0.1:7401"
	DefaultRaft = "127.0.0.1:7402"
)

// Config describes one node. Its fields are the flags of `keyload serve`, and the zero value is
// a cluster of one in ./keyload-data.
type Config struct {
	// Name is unique in the cluster.
	Name string
	// Data is the node's folder. It is created if absent.
	Data string
	// Secrets is a folder made by `keyload init`. The default is Data/secrets, which a node
	// without Peers makes on its first start.
	Secrets string
	// GRPC, HTTP and Raft are the addresses to listen on. Port 0 picks a free port.
	GRPC, HTTP, Raft string
	// Peers are the Raft addresses of the members.
	Peers []string
	// Advertise is the host name or IP address by which others reach this node.
	Advertise string
	// Plaintext turns TLS off on client ports that are not on loopback, for use behind a proxy.
	Plaintext bool
	// TLSCert and TLSKey name PEM files for the client ports, which then speak TLS on loopback
	// too. They are read again when they change.
	TLSCert, TLSKey string
	// TLSNames are further host names and IP addresses for the certificate that the node makes itself.
	TLSNames []string
	// CORSOrigins are those whose pages may call the HTTP port, such as https://app.example.com.
	CORSOrigins []string
	// Archive says where the cluster keeps its history, if anywhere.
	Archive archive.Config
	// Version is what cluster/status reports.
	Version string
	// Skip has commands of the log that the cluster may refuse unrun, each only if it panics.
	Skip []raftnode.Skip
	// Logger defaults to one that discards.
	Logger *slog.Logger

	// Limits bound what callers can cost the node.
	Limits api.Limits
	// MemoryBytes, unless 0, is the memory that Go may use, to which the node fits its buffers. The caller
	// sets Go's own limit.
	MemoryBytes int64
	// MinFreeBytes is the free disk space below which new data is refused: 256 MiB.
	MinFreeBytes int64
	// RaftListener, if set, takes the place of Raft, so that the members of an embedded cluster
	// can know each other's ports before they start. Start closes it, even when it fails.
	RaftListener net.Listener
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, DefaultName)
	c.Data = cmp.Or(c.Data, DefaultData)
	c.GRPC = cmp.Or(c.GRPC, DefaultGRPC)
	c.HTTP = cmp.Or(c.HTTP, DefaultHTTP)
	c.Raft = cmp.Or(c.Raft, DefaultRaft)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}
