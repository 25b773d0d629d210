package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/keyload/keyload/commands"
)

// A door is one of keyload's interfaces. It sends any request, and decodes the reply.
type door func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error)

func call[Q commands.Request, R commands.Message](ctx context.Context, d door, op commands.Op[Q, R], request Q) (R, error) {
	reply, err := d(ctx, op.Operation, request)
	typed, _ := reply.(R)
	return typed, err
}

// send is call for those that have no use for the reply.
func send[Q commands.Request, R commands.Message](ctx context.Context, d door, op commands.Op[Q, R], request Q) error {
	_, err := d(ctx, op.Operation, request)
	return err
}

func (d door) commit(ctx context.Context, mutations ...*commands.Mutation) error {
	return send(ctx, d, commands.OpCommit, &commands.CommitRequest{Meta: &commands.Meta{CommandId: newID()}, Mutations: mutations})
}

var doors = []struct {
	name string
	open func(context.Context, *cluster) (door, error)
}{
	{"client", func(_ context.Context, c *cluster) (door, error) { return c.client.Do, nil }},
	{"grpc", openGRPC},
	{"http", func(_ context.Context, c *cluster) (door, error) { return c.overHTTP(), nil }},
}

func openGRPC(_ context.Context, c *cluster) (door, error) {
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

// jsonDoor makes a door of a function that exchanges a request's JSON for its reply's.
func jsonDoor(exchange func(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error)) door {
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

func (c *cluster) overHTTP() door {
	return jsonDoor(func(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error) {
		return fetch(ctx, "http://"+c.leader.HTTP+"/v1/"+op.Name, c.AdminKey, body)
	})
}

// keepAlive holds a connection for each caller.
var keepAlive = &http.Transport{MaxIdleConnsPerHost: streamCount, DisableCompression: true}

// withKey is a transport that sends a key.
type withKey string

func (key withKey) RoundTrip(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+string(key))
	return keepAlive.RoundTrip(request)
}

// fetch posts a JSON body, or gets if there is none.
func fetch(ctx context.Context, url, key string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := withKey(key).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, reply)
	}
	return reply, err
}
