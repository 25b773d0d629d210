// Package grpc serves the catalog, the Wire service, health and reflection over gRPC.
package grpc

import (
	"context"
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/tap"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

const (
	// The windows are fixed, since gRPC pays for sizing them with a ping for each burst of data.
	streamWindow     = 2 << 20
	connectionWindow = 8 << 20
	// maxArriving is the most that gRPC buffers for one call.
	maxArriving = commands.MaxMessageBytes + streamWindow
	// maxCalls is how many calls one connection has open: all streams of a principal, and more.
	maxCalls = 4 * commands.MaxOpenStreams
	// workers keep their grown stacks from call to call. Further calls get new goroutines.
	workers = 256
)

// New returns a server for the service. With a nil config it speaks plaintext. To stop it in good
// order, drain the service first: GracefulStop waits for open streams.
func New(service *api.Service, config *tls.Config) *grpc.Server {
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	server := grpc.NewServer(
		grpc.Creds(meteredCredentials{transport, service.Memory()}),
		grpc.ForceServerCodecV2(codec{}),
		grpc.InTapHandle(makeAbortable),
		grpc.WaitForHandlers(true),
		grpc.NumStreamWorkers(workers),
		grpc.MaxRecvMsgSize(commands.MaxMessageBytes),
		grpc.MaxHeaderListSize(api.MaxHeaderBytes),
		grpc.MaxConcurrentStreams(maxCalls),
		grpc.ConnectionTimeout(api.HeaderTimeout),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: api.IdleTimeout, Time: 30 * time.Second, Timeout: 30 * time.Second}),
		// By default a client that pings more often than every five minutes is thrown out.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)
	keyed := registrar{server, service, true}
	keyed.RegisterService(catalogService(), nil)
	keyed.RegisterService(wireService(), nil)
	reflection.Register(keyed)
	grpc_health_v1.RegisterHealthServer(registrar{server, service, false}, health{service: service})
	return server
}

// registrar registers a service so that each of its calls runs as a *call.
type registrar struct {
	*grpc.Server
	service  *api.Service
	needsKey bool
}

func (r registrar) RegisterService(service *grpc.ServiceDesc, impl any) {
	guarded := *service
	guarded.Methods, guarded.Streams = nil, nil
	for _, method := range service.Methods {
		guarded.Streams = append(guarded.Streams, r.guard(grpc.StreamDesc{StreamName: method.MethodName, Handler: func(impl any, stream grpc.ServerStream) error {
			reply, err := method.Handler(impl, stream.Context(), stream.RecvMsg, nil)
			if err != nil {
				return err
			}
			return stream.SendMsg(reply)
		}}))
	}
	for _, stream := range service.Streams {
		guarded.Streams = append(guarded.Streams, r.guard(stream))
	}
	r.Server.RegisterService(&guarded, impl)
}

func (r registrar) guard(method grpc.StreamDesc) grpc.StreamDesc {
	handle := method.Handler
	method.Handler = func(impl any, stream grpc.ServerStream) error {
		c, err := begin(r.service, stream, method.ClientStreams)
		defer c.end()
		// INVARIANT(grpc-needs-a-key): Nothing but health is served, or even read, without a key.
		if err == nil && r.needsKey {
			err = c.authenticate()
		}
		if err == nil {
			err = handle(impl, c)
		}
		return toStatus(err)
	}
	return method
}

type abortKey struct{}

// makeAbortable runs before gRPC ties a stream to its context. That is the only way to interrupt a
// RecvMsg or a SendMsg, short of a second goroutine for each call.
func makeAbortable(ctx context.Context, _ *tap.Info) (context.Context, error) {
	ctx, abort := context.WithCancel(ctx)
	return context.WithValue(ctx, abortKey{}, abort), nil
}

func handler(serve func(*call) error) grpc.StreamHandler {
	return func(_ any, stream grpc.ServerStream) error { return serve(stream.(*call)) }
}

func catalogService() *grpc.ServiceDesc {
	service := &grpc.ServiceDesc{
		ServiceName: string(commands.OpCommit.Method.Parent().FullName()),
		Metadata:    commands.File_keyload_v1_service_proto.Path(),
	}
	for _, op := range commands.Operations() {
		service.Streams = append(service.Streams, grpc.StreamDesc{
			StreamName:    string(op.Method.Name()),
			ServerStreams: op.Kind == commands.KindStream,
			Handler:       handler(func(c *call) error { return c.serve(op) }),
		})
	}
	return service
}

func wireService() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: string(wire.File_keyload_v1_wire_proto.Services().Get(0).FullName()),
		Metadata:    wire.File_keyload_v1_wire_proto.Path(),
		Streams: []grpc.StreamDesc{
			{StreamName: "Session", ClientStreams: true, ServerStreams: true, Handler: handler(serveSession)},
			{StreamName: "Backup", ServerStreams: true, Handler: handler(serveBackup)},
		},
	}
}
