package grpc

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
)

// health says what /readyz says, for the whole node and for the catalog's service.
type health struct {
	healthpb.UnimplementedHealthServer
	service *api.Service
}

func (h health) status(name string) healthpb.HealthCheckResponse_ServingStatus {
	switch {
	case name != "" && name != string(commands.OpCommit.Method.Parent().FullName()):
		return healthpb.HealthCheckResponse_SERVICE_UNKNOWN
	case h.service.Ready():
		return healthpb.HealthCheckResponse_SERVING
	}
	return healthpb.HealthCheckResponse_NOT_SERVING
}

func (h health) Check(_ context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	found := h.status(request.Service)
	if found == healthpb.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Error(codes.NotFound, "no such service; leave the name empty")
	}
	return &healthpb.HealthCheckResponse{Status: found}, nil
}

func (h health) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	ticks := time.Tick(time.Second)
	for last := healthpb.HealthCheckResponse_UNKNOWN; ; {
		if now := h.status(request.Service); now != last {
			if err := stream.Send(&healthpb.HealthCheckResponse{Status: now}); err != nil {
				return err
			}
			last = now
		}
		select {
		case <-ticks:
		case <-stream.Context().Done():
			return stream.Context().Err()
		case <-h.service.Draining():
			return stream.Send(&healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING})
		}
	}
}
