// Package stdio serves keyload's MCP tools on a pair of pipes, through the Go client.
package stdio

import (
	"context"
	"errors"
	"io"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/client"
)

// maxLineBytes is what the TypeScript SDK's client buffers. With more, it closes the connection.
const maxLineBytes mcp.MessageLimit = 10 << 20

// Config says how to serve.
type Config struct {
	mcp.Options
	Client *client.Client
	// Timeout is how long a call may look for an answer, beyond the wait that it asks for.
	Timeout time.Duration
}

// Serve answers the requests on in until that or ctx ends.
func Serve(ctx context.Context, in io.ReadCloser, out io.Writer, config Config) error {
	server := mcp.NewServer(remote{config.Client, config.Timeout}, config.Options, maxLineBytes)
	session, err := server.Connect(ctx, &sdk.IOTransport{Reader: in, Writer: keptOpen{out}}, nil)
	if err != nil {
		return err
	}
	// Closing the session would wait for open calls, and a tail has no end of its own.
	ended := make(chan error, 1)
	go func() { ended <- session.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return errors.Join(ctx.Err(), in.Close())
	}
}

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }
