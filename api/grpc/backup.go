package grpc

import (
	"slices"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/snapshot"
)

func serveBackup(c *call) error {
	request, err := c.receive()
	if err != nil {
		return err
	}
	return c.service.Backup(c.Context(), c.caller, request, chunker{c})
}

type chunker struct{ *call }

func (c chunker) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, snapshot.WriteBytes) {
		select {
		case <-c.service.Draining():
			return written, api.Stopping()
		default:
		}
		if err := c.SendMsg(&wire.BackupChunk{Data: chunk}); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}
