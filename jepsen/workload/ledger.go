package workload

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// MaxClockLead is how far the cluster's time may run ahead of the true time. Only a jump of a
// majority's clocks may move it, and those jumps are far smaller.
const MaxClockLead = 30 * time.Minute

// A ledger sees every answer of every workload.
type ledger struct {
	mu       sync.Mutex
	position uint64            // The highest that any answer has shown.
	sent     map[string]uint64 // For each undecided commit, what position was when it was first sent.
	commits  map[string]decided
}

type decided struct {
	request *commands.CommitRequest
	outcome commands.Message // A Receipt, or a stored Problem.
}

// position is 0 for a refusal.
func (d decided) position() uint64 {
	receipt, _ := d.outcome.(*commands.Receipt)
	return receipt.GetStamp().GetPosition()
}

// lasts is false for a commit whose key, or whose receipt, goes during the run.
func (d decided) lasts() bool {
	database := d.request.Meta.Database
	return database != revocationName && database != expiringName
}

// floor gives the position that the cluster had certainly reached before the request was sent.
func (l *ledger) floor(op *commands.Operation, request commands.Request) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sent == nil {
		l.sent, l.commits = map[string]uint64{}, map[string]decided{}
	}
	id := request.GetMeta().GetCommandId()
	if _, done := l.commits[id]; done || op != commands.OpCommit.Operation {
		return l.position
	}
	if _, again := l.sent[id]; !again {
		l.sent[id] = l.position
	}
	return l.sent[id]
}

// observe takes the end of an attempt, and gives the promise that it breaks, if any.
func (l *ledger) observe(x *exchange, err error, floor uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if request, ok := x.request.(*commands.CommitRequest); ok {
		if problem := commands.AsProblem(err); problem.GetStored() && !problem.Is(commands.Conflict) {
			return l.decide(request, problem, floor)
		} else if err == nil {
			return l.decide(request, x.reply, floor)
		}
	}
	if read, ok := x.reply.(interface{ GetCut() *commands.Cut }); ok && err == nil && x.op.Kind == commands.KindRead {
		if read.GetCut().GetPosition() < floor {
			return fmt.Errorf("stale read: it saw position %d after an answer had shown %d", read.GetCut().GetPosition(), floor)
		}
		l.position = max(l.position, read.GetCut().GetPosition())
	}
	return nil
}

func (l *ledger) decide(request *commands.CommitRequest, outcome commands.Message, floor uint64) error {
	id := request.Meta.CommandId
	if first, again := l.commits[id]; again {
		if !proto.Equal(first.outcome, outcome) {
			return fmt.Errorf("two outcomes: command %s got {%v}, then {%v}", id, first.outcome, outcome)
		}
		return nil
	}
	l.commits[id] = decided{request, outcome}
	delete(l.sent, id)
	receipt, accepted := outcome.(*commands.Receipt)
	if !accepted {
		return nil
	}
	if receipt.Stamp.Position <= floor {
		return fmt.Errorf("lost write: command %s took position %d after an answer had shown %d", id, receipt.Stamp.Position, floor)
	}
	if lead := time.Until(receipt.Stamp.Time.AsTime()); lead > MaxClockLead {
		return fmt.Errorf("one bad clock moved the cluster's time: command %s is stamped %s ahead", id, lead)
	}
	l.position = max(l.position, receipt.Stamp.Position)
	return nil
}

func (l *ledger) all() []decided {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.commits))
}

// Commits counts the commits that were acknowledged or refused for good.
func (c *Client) Commits() int { return len(c.ledger.all()) }

// CheckReceipts sends every decided commit again, which must give its first outcome, and checks
// that positions are unique and that time follows them.
func (c *Client) CheckReceipts(ctx context.Context) error {
	s := c.Session("receipts")
	resends, ctx := errgroup.WithContext(ctx)
	resends.SetLimit(64)
	var stamps []*commands.Stamp
	for _, commit := range c.ledger.all() {
		if receipt, accepted := commit.outcome.(*commands.Receipt); accepted {
			stamps = append(stamps, receipt.Stamp)
		}
		if !commit.lasts() {
			continue
		}
		resends.Go(func() error {
			_, err := Settle(ctx, s, commands.OpCommit, commit.request)
			if problem := commands.AsProblem(err); problem != nil && proto.Equal(problem, commit.outcome) {
				return nil
			}
			return err
		})
	}
	if err := resends.Wait(); err != nil {
		return err
	}
	slices.SortFunc(stamps, func(a, b *commands.Stamp) int { return cmp.Compare(a.Position, b.Position) })
	for i := 1; i < len(stamps); i++ {
		if a, b := stamps[i-1], stamps[i]; a.Position == b.Position || b.Time.AsTime().Before(a.Time.AsTime()) {
			return fmt.Errorf("a position was used twice, or time ran backwards: {%v}, then {%v}", a, b)
		}
	}
	return nil
}
