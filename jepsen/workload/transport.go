package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/jepsen/rig"
)

// errNoAnswer marks an attempt that ended without a word from the node.
var errNoAnswer = errors.New("no answer")

// An endpoint reaches one node through each of its interfaces.
type endpoint struct {
	*rig.Node
	conn *grpc.ClientConn
	http *http.Client
}

func newEndpoint(n *rig.Node) (*endpoint, error) {
	conn, err := grpc.NewClient("passthrough:///"+n.GRPC,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(wire.Codec{})),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 10 * time.Second,
		}))
	return &endpoint{n, conn, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}}, err
}

func (e *endpoint) close() {
	_ = e.conn.Close()
	e.http.CloseIdleConnections()
}

// An exchange is one attempt's request, and then its reply.
type exchange struct {
	op      *commands.Operation
	request commands.Request
	reply   commands.Message
	body    []byte // The answer exactly as HTTP gave it.
}

// A transport makes one attempt. Its error is a Problem, errNoAnswer, or else an anomaly.
type transport struct {
	name string
	send func(context.Context, Session, *exchange) error
}

var (
	viaGRPC   = transport{"grpc", sendGRPC}
	viaHTTP   = transport{"http", sendHTTP}
	viaClient = transport{"client", sendByClient}
)

func withKey(ctx context.Context, key string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
}

func sendGRPC(ctx context.Context, s Session, x *exchange) error {
	return fromStatus(s.node.conn.Invoke(withKey(ctx, s.key), x.op.Path, x.request, x.reply))
}

// sendByClient lets the Go client choose the node, and retry for as long as the attempt lasts.
func sendByClient(ctx context.Context, s Session, x *exchange) error {
	reply, err := s.roaming.Do(ctx, x.op, x.request)
	if err == nil {
		x.reply = reply
	} else if commands.AsProblem(err) == nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	return err
}

func fromStatus(err error) error {
	if err == nil {
		return nil
	}
	for _, detail := range status.Convert(err).Details() {
		if problem, ok := detail.(*commands.Problem); ok {
			return problem
		}
	}
	return fmt.Errorf("%w: %w", errNoAnswer, err)
}

func sendHTTP(ctx context.Context, s Session, x *exchange) error {
	body, err := commands.EncodeJSON(x.request)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+s.node.HTTP+"/v1/"+x.op.Name, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+s.key)
	request.Header.Set("Content-Type", "application/json")
	response, err := s.node.http.Do(request)
	if err == nil {
		defer response.Body.Close()
		x.body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	problem := new(commands.Problem)
	if response.StatusCode == http.StatusOK && commands.DecodeJSON(x.body, x.reply) == nil {
		return nil
	} else if response.StatusCode != http.StatusOK && commands.DecodeJSON(x.body, problem) == nil {
		return problem
	}
	return fmt.Errorf("%s answered %s with a body of the wrong shape: %.300s", s.node.Name, response.Status, x.body)
}
