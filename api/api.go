// Package api is the one path of every request: authenticate, decode, check, then read, propose
// or wait. The packages below it only translate a protocol into a Call.
package api

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/api/internal/membudget"
	"github.com/keyload/keyload/api/internal/waitqueue"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/raftnode"
)

// Service serves the catalog on one node.
type Service struct {
	node    *raftnode.Node
	machine *fsm.Machine
	log     *slog.Logger
	limits  Limits
	memory  *membudget.Budget
	metrics *metrics

	// slots bounds how many goroutines build a reply, or decode a large request, at one time.
	slots         chan struct{}
	idleReceivers waitqueue.Set[receivers]
	standbys      standbys
	members       memberPoll

	draining context.Context
	drain    context.CancelFunc

	mu      sync.Mutex
	streams map[string]int // Open, by principal.
}

// New returns the service of a node and its state machine.
func New(node *raftnode.Node, machine *fsm.Machine, limits Limits, log *slog.Logger) *Service {
	s := &Service{
		node: node, machine: machine, log: log, limits: limits.withDefaults(), metrics: newMetrics(),
		streams: map[string]int{},
	}
	s.slots = make(chan struct{}, max(min(runtime.GOMAXPROCS(0), s.limits.HeldBytes/commands.MaxReplyBytes), 4))
	s.memory = membudget.New(s.limits.HeldBytes)
	s.draining, s.drain = context.WithCancel(context.Background())
	return s
}

// Limits returns the service's limits, with their defaults filled in.
func (s *Service) Limits() Limits { return s.limits }

// Memory is where a protocol opens an account for each connection.
func (s *Service) Memory() *membudget.Budget { return s.memory }

// Drain ends open streams and waits, and refuses new ones. Other requests are still served.
func (s *Service) Drain() { s.drain() }

// Draining is closed by Drain.
func (s *Service) Draining() <-chan struct{} { return s.draining.Done() }

// Ready reports whether the node votes, and can serve.
func (s *Service) Ready() bool {
	return s.draining.Err() == nil && s.node.Ready() && !s.node.CheckpointsFail() && s.founded()
}

func (s *Service) founded() bool {
	status, err := s.machine.Status()
	return err == nil && status.Incarnation != ""
}

// LeaderHint is the leader's gRPC address, if that is known and is another node's.
func (s *Service) LeaderHint() string {
	if s.node.IsLeader() {
		return ""
	}
	leader, _ := s.node.Leader()
	return leader
}

// Ping answers at once whether the node is worth sending requests to, with an encoded Pong.
func (s *Service) Ping() ([]byte, error) {
	status, err := s.machine.Status()
	if _, led := s.node.Leader(); err != nil || !led {
		return nil, commands.Unavailable.Errorf("the node knows no leader; try again, on this node or another")
	}
	return (&wire.Pong{Incarnation: status.Incarnation, Position: status.Position, Time: timestamppb.New(s.node.Now())}).MarshalVT()
}

// Caller is who sends a request.
type Caller struct {
	fsm.Caller
	// Account, unless nil, is asked whether a large reply fits. The protocol adds it there.
	Account *membudget.Account
}

// Authenticate finds the caller that an Authorization header names.
func (s *Service) Authenticate(ctx context.Context, authorization string, account *membudget.Account) (Caller, error) {
	caller, err := s.identify(ctx, authorization)
	if err != nil {
		problem := s.problem(err)
		s.metrics.authFailures.WithLabelValues(problem.Code).Inc()
		return Caller{}, problem
	}
	return Caller{caller, account}, nil
}

func (s *Service) identify(ctx context.Context, authorization string) (fsm.Caller, error) {
	scheme, key, _ := strings.Cut(authorization, " ")
	if key = strings.TrimSpace(key); key == "" || !strings.EqualFold(scheme, "Bearer") {
		return fsm.Caller{}, commands.Unauthenticated.Errorf(`the request has no key; send one as "Authorization: Bearer KEY"`)
	}
	if caller, err := s.machine.Authenticate(key); err == nil {
		return caller, nil
	}
	// INVARIANT(new-key-known-everywhere): A node catches up before it refuses a key.
	if _, err := s.node.ReadBarrier(ctx); err != nil {
		return fsm.Caller{}, err
	}
	if !s.founded() {
		return fsm.Caller{}, commands.Unavailable.Errorf("the cluster is still forming; try again")
	}
	return s.machine.Authenticate(key)
}

// Call is one request as it arrived.
type Call struct {
	Op     *commands.Operation
	Caller Caller
	// Encoding is that of Body, and of the reply.
	Encoding wire.Encoding
	// Body is the request. The service may change it, and use it until the call ends.
	Body []byte
}

// Serve serves an operation that is not a stream, and passes its encoded reply to send, which must
// fail only if that has not reached the caller. Any other error is a *commands.Problem, like every
// error of this package that is meant for a caller.
func (s *Service) Serve(ctx context.Context, call Call, send func(reply []byte) error) error {
	r, err := s.Accept(call)
	if err != nil {
		return err
	}
	reply, err := r.Do(ctx)
	if err != nil {
		return err
	}
	if err = send(reply); err != nil {
		r.Undelivered()
	}
	return err
}

// Request is a call that was decoded and checked. Serve it once, with Do, or by a cheaper way that
// its Route allows.
type Request struct {
	service  *Service
	call     fsm.Call
	account  *membudget.Account
	started  time.Time
	newKey   string // Made for keys/create.
	madeUpID bool   // The node made the command ID.
	claims   []byte // The receipt of a receive, a claim or an offer, in protobuf.
}

// Route says how a request can be served without a goroutine of its own.
type Route uint8

// The routes.
const (
	Blocking  Route = iota // It may wait for long: only by Do.
	Submitted              // By Submit.
	Batched                // By ReadAll.
)

// Route says how the request can be served.
func (r *Request) Route() Route {
	switch op, meta := r.call.Op, r.call.Request.GetMeta(); {
	case op.Kind == commands.KindWrite && !op.Dispatch:
		return Submitted
	case op.Kind == commands.KindRead && meta.MinPosition == 0 && !r.local() && wire.WaitOf(r.call.Request) == 0:
		return Batched
	}
	return Blocking
}

// Do serves the request and returns its encoded reply.
func (r *Request) Do(ctx context.Context) ([]byte, error) {
	switch op := r.call.Op; op.Kind {
	case commands.KindWrite:
		if op.Dispatch {
			return r.finish(r.dispatch(ctx))
		}
		return r.finish(r.write(ctx))
	case commands.KindRead:
		return r.finish(r.read(ctx))
	case commands.KindCluster:
		return r.finish(r.cluster(ctx))
	default:
		return r.finish(nil, commands.Validation.Errorf("%s is a stream; open it as one", op.Name))
	}
}

// finish ends every request.
func (r *Request) finish(reply []byte, err error) ([]byte, error) {
	if err != nil {
		problem := r.service.problem(err)
		r.service.metrics.observe(r, problem.Code)
		return nil, problem
	}
	r.service.metrics.observe(r, codeOK)
	return reply, nil
}
