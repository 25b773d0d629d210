package client

import (
	"crypto/tls"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
)

// DefaultAddress is where `keyload serve` listens unless told otherwise.
const DefaultAddress = conn.DefaultAddress

// Config says how to reach a cluster. The zero value takes everything from the environment.
//
// With TLS or CAFile, every connection uses TLS. Without them, a loopback address is reached in
// plaintext, and any other by TLS with the system's roots.
type Config struct {
	// Addresses are the nodes' gRPC addresses, as host:port. List them all, so that any can fail.
	// Default: KEYLOAD_ADDR, with commas, or else DefaultAddress.
	Addresses []string
	// Key is the caller's secret key. Default: KEYLOAD_KEY.
	Key string
	// CAFile holds the certificates to trust, such as the cluster's ca.pem. Default: KEYLOAD_CA.
	CAFile string
	// TLS takes the place of CAFile.
	TLS *tls.Config
	// Plaintext sends the key and the data unencrypted to any address.
	Plaintext bool
	// StayPut keeps the client from moving to the leader. Its node then forwards the writes.
	StayPut bool
	// IDLifetime is how long the command IDs last that the client makes up, and so for how long a write
	// can find out what became of it. A worker's last ten minutes at most. Default: an hour. Least: 10 s.
	IDLifetime time.Duration
	// Scope is where requests act.
	Scope Scope
	// Codec carries the values of documents, messages, events and snapshots. Default: JSON.
	Codec Codec
}
