package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/schema"
)

// A transport is one of keyload's interfaces. It sends any request, and decodes the reply.
type transport func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error)

func call[Q commands.Request, R commands.Message](ctx context.Context, d transport, op commands.Op[Q, R], request Q) (R, error) {
	reply, err := d(ctx, op.Operation, request)
	typed, _ := reply.(R)
	return typed, err
}

// send is call for those that have no use for the reply.
func send[Q commands.Request, R commands.Message](ctx context.Context, d transport, op commands.Op[Q, R], request Q) error {
	_, err := d(ctx, op.Operation, request)
	return err
}

func (d transport) commit(ctx context.Context, mutations ...*commands.Mutation) error {
	return send(ctx, d, commands.OpCommit, &commands.CommitRequest{Meta: &commands.Meta{CommandId: newID()}, Mutations: mutations})
}

var transports = []struct {
	name string
	open func(context.Context, *cluster) (transport, error)
}{
	{"client", func(_ context.Context, c *cluster) (transport, error) { return c.client.Do, nil }},
	{"grpc", openGRPC},
	{"http", func(_ context.Context, c *cluster) (transport, error) { return c.overHTTP(), nil }},
	{"mcp", openMCP},
	{"cli", openCLI},
}

func openGRPC(_ context.Context, c *cluster) (transport, error) {
	conn, err := grpc.NewClient(c.leader.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	c.cleanup(func() { _ = conn.Close() })
	key := metadata.Pairs("authorization", "Bearer "+c.AdminKey)
	return func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
		reply := op.NewReply()
		return reply, conn.Invoke(metadata.NewOutgoingContext(ctx, key), op.Path, request, reply)
	}, nil
}

// jsonTransport makes a transport of a function that exchanges a request's JSON for its reply's.
func jsonTransport(exchange func(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error)) transport {
	return func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
		body, err := commands.EncodeJSON(request)
		if err != nil {
			return nil, err
		}
		if body, err = exchange(ctx, op, body); err != nil {
			return nil, err
		}
		reply := op.NewReply()
		return reply, commands.DecodeJSON(body, reply)
	}
}

func (c *cluster) overHTTP() transport {
	return jsonTransport(func(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error) {
		return localcluster.Fetch(ctx, keepAlive, "http://"+c.leader.HTTP+"/v1/"+op.Name, c.AdminKey, body)
	})
}

// withKey is a round tripper that sends a key.
type withKey string

func (key withKey) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+string(key))
	return keepAlive.RoundTrip(request)
}

func openMCP(ctx context.Context, c *cluster) (transport, error) {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(ctx, &mcp.StreamableClientTransport{
		Endpoint: "http://" + c.leader.HTTP + "/mcp", HTTPClient: &http.Client{Transport: withKey(c.AdminKey)},
	}, nil)
	if err != nil {
		return nil, err
	}
	c.cleanup(func() { _ = session.Close() })
	return jsonTransport(func(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error) {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: schema.ToolName(op), Arguments: json.RawMessage(body)})
		if err != nil {
			return nil, err
		}
		reply := result.Content[0].(*mcp.TextContent).Text
		if result.IsError {
			return nil, errors.New(reply)
		}
		return []byte(reply), nil
	}), nil
}

// openCLI starts a process for each call.
func openCLI(_ context.Context, c *cluster) (transport, error) {
	return jsonTransport(func(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error) {
		cmd := c.cli(ctx, append(strings.Split(op.Name, "/"), "--body", "-", "--json")...)
		cmd.Stdin = bytes.NewReader(body)
		reply, err := output(cmd)
		return []byte(reply), err
	}), nil
}

// keepAlive holds a connection for each caller.
var keepAlive = &http.Transport{MaxIdleConnsPerHost: streamCount, DisableCompression: true}
