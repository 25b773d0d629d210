// Package server puts a keyload node together. It can be embedded: it never exits, and sets no
// process-wide state.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
)

var errPending = errors.New("the server is not assembled yet")

// Server is one running node.
type Server struct{}

// Start listens and serves, without waiting for a cluster to form: see WaitReady.
func Start(cfg Config) (*Server, error) { _ = cfg.withDefaults(); return nil, errPending }

// WaitReady returns once the node votes and can serve, or with the reason why it stopped.
func (s *Server) WaitReady(ctx context.Context) error { return errPending }

// Close hands over leadership, ends open streams, finishes requests in flight and stops.
func (s *Server) Close() error { return nil }

// Done is closed when the node has failed or was closed. Call Close in either case.
func (s *Server) Done() <-chan struct{} { return nil }

// Err says why the node failed, and how to mend it. It is nil otherwise.
func (s *Server) Err() error { return nil }

// GRPCAddr is the host:port at which gRPC clients reach the node.
func (s *Server) GRPCAddr() string { return "" }

// HTTPAddr is the host:port at which HTTP clients reach the node.
func (s *Server) HTTPAddr() string { return "" }

// RaftAddr is the host:port at which other members reach the node.
func (s *Server) RaftAddr() string { return "" }

// URL is HTTPAddr with its scheme, such as http://127.0.0.1:7401.
func (s *Server) URL() string { return "" }

// AdminKey is the key in the node's secrets folder.
func (s *Server) AdminKey() string { return "" }

// SecretsDir is the folder that holds admin.key and ca.pem.
func (s *Server) SecretsDir() string { return "" }

// ClientTLS returns settings that trust the cluster's authority, or nil if gRPC is plaintext.
func (s *Server) ClientTLS() *tls.Config { return nil }

// BackupInfo describes a backup.
type BackupInfo struct {
	Incarnation string `json:"incarnation"`
	Position    uint64 `json:"position"`
	// Bytes is the size of the backup.
	Bytes int64 `json:"bytes"`
	// Counts says how many it holds of each kind of thing, such as "events".
	Counts map[string]uint64 `json:"counts"`
}

// BackupFolder writes a backup of a stopped node's state and whole log, and leaves the folder
// unchanged. unconfirmed counts the log entries in it that the node did not know to be committed.
func BackupFolder(w io.Writer, data string) (unconfirmed uint64, err error) { return 0, errPending }

// VerifyBackup checks every byte of a backup.
func VerifyBackup(r io.Reader) (BackupInfo, error) { return BackupInfo{}, errPending }

// Restore makes data, which must be empty or absent, the folder of a paused cluster of one, with
// new secrets in data/secrets. It returns the new incarnation, and leaves nothing if it fails.
func Restore(r io.Reader, data string) (incarnation string, err error) { return "", errPending }
