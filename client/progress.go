package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// ErrDeadEvent is in the error of a wait that a dead event keeps from ending.
var ErrDeadEvent = errors.New("a dead event is in the way")

// Partition derives the same group in a partition.
func (g *Group[E]) Partition(name string) *Group[E] {
	derived := *g
	derived.log.client = g.log.client.Partition(name)
	return &derived
}

// Wait returns once the group has passed a receipt of the client's partition, so that a read shows
// what was made of it. That is when it has finished the receipt's events, and all earlier ones but
// those that a failure of another key holds up. For a receipt of another partition, see Partition.
func (g *Group[E]) Wait(ctx context.Context, receipt *commands.Receipt) error {
	request := &commands.WaitForGroupRequest{Group: g.name, Time: receipt.GetStamp().GetTime()}
	for _, result := range receipt.GetResults() {
		if result.GetSequence() > 0 {
			request.Sequences = append(request.Sequences, result.GetSequence())
		}
		if result.GetSkipped() > 0 { // Its sequence may be that of an earlier commit.
			request.Time = nil
		}
	}
	if len(request.Sequences) == 0 {
		return nil
	}
	return waitForGroup(ctx, g.log.client, request)
}

// CatchUp returns once the group has finished every event that was committed before the call. A group on
// all partitions must have done so in each, unless the client names one.
func (g *Group[E]) CatchUp(ctx context.Context) error {
	c := g.log.client.linearizable()
	info, err := g.infoFrom(ctx, c)
	if err != nil {
		return err
	} else if !info.Config.AllPartitions || c.conn.Scope.Partition != "" {
		return catchUp(ctx, c, g.name)
	}
	request := &commands.ListBacklogsRequest{Group: g.name, Paging: &commands.Paging{Limit: commands.MaxPageItems}}
	for backlog, err := range Items(Pages(ctx, c, commands.OpListBacklogs, request), (*commands.BacklogList).GetBacklogs) {
		if err == nil {
			err = catchUp(ctx, c.Partition(backlog.Partition), g.name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func catchUp(ctx context.Context, c *Client, group string) error {
	progress, err := Call(ctx, c, commands.OpWaitForGroup, &commands.WaitForGroupRequest{Group: group})
	if err != nil || progress.Passed {
		return err
	}
	return waitForGroup(ctx, c, &commands.WaitForGroupRequest{Group: group, Through: progress.Through})
}

func waitForGroup(ctx context.Context, c *Client, request *commands.WaitForGroupRequest) error {
	for request.Wait = durationpb.New(30 * time.Second); ; {
		progress, err := Call(ctx, c, commands.OpWaitForGroup, request)
		switch partition := c.conn.Scope.OrDefault().Partition; {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("group %q is still behind in partition %q; check that it has a worker: %w", request.Group, partition, ctx.Err())
		case err != nil || progress.Passed:
			return err
		case progress.Dead != nil:
			return fmt.Errorf("%w: group %q gave up on sequence %d of partition %q; redrive or discard it", ErrDeadEvent, request.Group, *progress.Dead, partition)
		}
	}
}
