package verbs

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/display"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// A call is one run of a verb.
type call struct {
	*verb
	cluster *remote.Cluster
	printer *display.Printer
}

func (v *verb) run(cmd *cobra.Command, args []string) error {
	request, err := v.request(cmd, args)
	if err != nil {
		return err
	}
	cluster, err := v.target.Connect()
	if err != nil {
		return err
	}
	defer cluster.Close()
	loss, err := v.describeLoss(cmd.Context(), cluster, request)
	if err == nil && loss != "" {
		err = terminal.Confirm(loss)
	}
	if err != nil {
		return err
	}
	c := call{v, cluster, display.New(v.json)}
	ctx := terminal.UntilSignal()
	err = c.perform(ctx, request)
	if ctx.Err() != nil && (v.follow || v.op.Kind == commands.KindStream) {
		return nil // Ctrl-C is how these end.
	}
	if problem := commands.AsProblem(err); problem != nil && v.json {
		_ = c.printer.Print(problem)
	}
	return err
}

func (c call) perform(ctx context.Context, request commands.Request) error {
	switch r := request.(type) {
	case *commands.TailRequest:
		return printEach(c.printer, c.cluster.Tail(ctx, r))
	case *commands.ReadEventsRequest:
		if c.follow || c.op.Kind == commands.KindStream {
			return printEach(c.printer, c.cluster.Follow(ctx, r))
		}
	case *commands.ReadStreamRequest:
		if c.follow {
			return c.followLog(ctx, r)
		}
	case *commands.CommitRequest:
		if m := r.Mutations[0]; c.mutation != nil && (m.Purge != nil || m.Erase != nil || m.DeleteStream != nil) {
			return c.runLong(ctx, func(ctx context.Context) (commands.Message, error) { return c.trim(ctx, r.Meta, m) })
		}
	}
	if c.op == commands.OpVerifyCluster.Operation || c.op == commands.OpCompactCluster.Operation {
		return c.runLong(ctx, func(ctx context.Context) (commands.Message, error) { return c.cluster.Do(ctx, c.op, request) })
	}
	if err := c.pages(ctx, request, c.show); err != nil {
		return err
	}
	c.printer.Finish()
	if put, ok := request.(*commands.PutResourceRequest); ok && len(put.Settings.Unique)+len(put.Settings.Indexes)+len(put.AddIndexes) > 0 {
		return c.awaitBuilds(ctx, put)
	}
	return nil
}

// show prints a reply. One that reports a bad state is also a failure.
func (c call) show(reply commands.Message) error {
	if err := c.printer.Print(reply); err != nil {
		return err
	}
	if r, ok := reply.(*commands.Verification); ok && !r.Consistent {
		return errors.New("not every member gave the same digest; start any that is down, and empty the folder of one that differs from the others")
	}
	if r, ok := reply.(*commands.Compaction); ok && len(r.Missed) > 0 {
		advice := "start them"
		if len(r.Causes) > 0 { // The first release gives none.
			advice = "mend the causes"
		}
		return fmt.Errorf("some members did not compact, and may still hold removed payloads; %s, and compact again", advice)
	}
	if r, ok := reply.(*commands.CreatedKey); ok && r.Key == "" {
		return fmt.Errorf("this reply is a replay, which omits the key; if you lack it, run `keyload keys revoke %s` and create another", r.Id)
	}
	return nil
}

func printEach[M commands.Message](printer *display.Printer, replies iter.Seq2[M, error]) error {
	for reply, err := range replies {
		if err == nil {
			err = printer.Print(reply)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pages hands over the first reply and, where the user wants them, all that follow. Each request
// gets the whole timeout, which stands still while a slow reader holds up the output.
func (c call) pages(ctx context.Context, request commands.Request, take func(commands.Message) error) error {
	timeout := c.cluster.Timeout + wire.WaitOf(request)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(timeout, cancel)
	defer timer.Stop()
	var total uint64
	for reply, err := range c.cluster.Pages(ctx, c.op, request) {
		if timer.Stop(); err != nil {
			return err
		}
		count, isCount := reply.(*commands.Count)
		if isCount && !c.json {
			total += count.Count
			count.Count = total
		}
		if !isCount || c.json || !count.HasMore {
			if err := take(reply); err != nil {
				return err
			}
		}
		if c.op.Kind == commands.KindRead && !c.all && !c.follow {
			if hasMore(reply) && !c.json {
				terminal.Note("There is more; add --all to see it.")
			}
			break
		}
		timer.Reset(timeout)
	}
	return nil
}

func hasMore(reply commands.Message) bool {
	if list, ok := reply.(interface{ GetMore() *commands.More }); ok {
		return list.GetMore().GetHasMore()
	}
	page, _ := reply.(*commands.EventPage)
	return page.GetHasMore()
}

// followLog reads a stream or topic to its end, and goes on among the partition's events from
// where those stood before, leaving out what it has shown.
func (c call) followLog(ctx context.Context, r *commands.ReadStreamRequest) error {
	if r.Direction == "backward" || r.Before != nil {
		return options.Usagef("--follow reads forward without end; leave out --direction and --before")
	}
	live := &commands.ReadEventsRequest{Meta: r.Meta, Start: "now", Topics: []string{r.Log.Topic}}
	if r.Log.Topic == "" {
		live.Topics, live.Sets, live.Stream = nil, []string{r.Log.Set}, r.Log.Stream
	}
	now, err := remote.Call(ctx, c.cluster, commands.OpReadEvents, live)
	if err != nil {
		return err
	}
	var head *commands.Head
	if err := c.pages(ctx, r, func(page commands.Message) error {
		head = page.(*commands.StreamPage).Head
		return c.printer.Print(page)
	}); err != nil {
		return err
	}
	live.Start, live.After = "", now.Next
	for page, err := range c.cluster.Follow(ctx, live) {
		if err != nil {
			return err
		}
		page.Events = slices.DeleteFunc(page.Events, func(e *commands.Event) bool {
			return e.Generation == head.GetGeneration() && e.Revision <= max(head.GetRevision(), r.GetAfter())
		})
		if len(page.Events) > 0 {
			if err := c.printer.Print(page); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c call) trim(ctx context.Context, meta *commands.Meta, m *commands.Mutation) (*commands.Receipt, error) {
	scoped := c.cluster.Incarnation(meta.Incarnation)
	switch {
	case m.Purge != nil:
		return scoped.Purge(ctx, meta.CommandId, m.Purge)
	case m.Erase != nil:
		return scoped.Erase(ctx, meta.CommandId, m.Erase)
	}
	return scoped.DeleteStream(ctx, meta.CommandId, m.DeleteStream)
}

// runLong shows the reply of long work.
func (c call) runLong(ctx context.Context, work func(context.Context) (commands.Message, error)) error {
	var reply commands.Message
	spinner := terminal.Spinner("Working")
	err := c.cluster.RunLong(ctx, func(ctx context.Context) (err error) {
		reply, err = work(ctx)
		return err
	})
	if spinner.Close(); err != nil {
		return err
	}
	return c.show(reply)
}
