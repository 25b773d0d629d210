package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/keyload/keyload/commands"
)

// follow writes to two partitions. A follower of one, which moves from node to node, and a feed of
// both must each see exactly what was acknowledged, in order, as a later full read does.
type follow struct {
	Session
	written, followed, fed []entry
	next                   uint64
}

type entry struct {
	Partition string
	Sequence  uint64
	ID        string
}

var partitions = []string{"east", "west"}

const feed = "all"

func (w *follow) Start(ctx context.Context) ([]Actor, error) {
	_, err := Settle(ctx, w.Session, commands.OpOpenEventFeed,
		&commands.OpenFeedRequest{Meta: w.command(), Feed: feed, Sources: []*commands.Source{{Set: set}}, Partitions: partitions})
	return []Actor{w.write, w.follow, w.drain}, err
}

func entries(partition string, events []*commands.Event) (all []entry) {
	for _, event := range events {
		if event.Partition != "" {
			partition = event.Partition
		}
		all = append(all, entry{partition, event.Sequence, string(event.Data)})
	}
	return all
}

func (w *follow) write(ctx context.Context, rng *rand.Rand) error {
	partition := partitions[rng.IntN(len(partitions))]
	mutation := appendTo(fmt.Sprint("s", rng.IntN(4)), len(w.written))
	receipt, err := w.in(partition).Commit(ctx, mutation)
	if err == nil {
		w.written = append(w.written, entry{partition, receipt.Results[0].GetSequence(), string(mutation.Append.Events[0].Data)})
	}
	return err
}

// follow listens to one node for a while, from where it last left off.
func (w *follow) follow(ctx context.Context, rng *rand.Rand) error {
	ctx, cancel := context.WithTimeout(withKey(ctx, w.key), time.Duration(rng.Int64N(int64(time.Second))))
	defer cancel()
	node := pick(w.endpoints)
	damaged := node.Damaged.Load()
	stream, err := node.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, commands.OpFollowEvents.Path)
	if err == nil {
		err = stream.SendMsg(&commands.ReadEventsRequest{Meta: w.in(partitions[0]).scope(), After: w.next, Limit: 1 + rng.Uint32N(20)})
	}
	if err == nil {
		err = stream.CloseSend()
	}
	var message commands.FollowMessage
	for err == nil && message.End == nil {
		message.Reset()
		if err = stream.RecvMsg(&message); err == nil && message.Page != nil {
			w.followed, w.next = append(w.followed, entries(partitions[0], message.Page.Events)...), message.Page.Next
		}
	}
	if err = fromStatus(err); message.End.GetError() != nil {
		err = message.End.Error
	}
	return unless(err, undecided(err) || errors.Is(err, commands.Corruption) && (damaged || node.Damaged.Load()))
}

// drain takes the feed's next page, which must stay the same until it is acked.
func (w *follow) drain(ctx context.Context, rng *rand.Rand) error {
	var pages [2][]entry
	var token string
	for i := range pages {
		offer, err := Settle(ctx, w.Session, commands.OpOfferEventFeed, &commands.OfferRequest{Meta: w.command(), Feed: feed, Limit: 1 + rng.Uint32N(20)})
		if err != nil || i == 0 && offer.Token == "" {
			return err
		}
		pages[i], token = entries("", offer.Events), offer.Token
	}
	if err := sameList("an offer made again", pages[1], pages[0]); err != nil {
		return err
	}
	w.fed = append(w.fed, pages[0]...)
	_, err := Settle(ctx, w.Session, commands.OpAckEventFeed, &commands.AckFeedRequest{Meta: w.command(), Feed: feed, Token: token})
	return err
}

// readAll reads a partition, which must hold exactly what was acknowledged.
func (w *follow) readAll(ctx context.Context, partition string) (read []entry, err error) {
	for page := (&commands.EventPage{HasMore: true}); page.HasMore; {
		request := &commands.ReadEventsRequest{Meta: w.in(partition).scope(), After: page.Next, Limit: 1000}
		if page, err = Settle(ctx, w.Session, commands.OpReadEvents, request); err != nil {
			return nil, err
		}
		read = append(read, entries(partition, page.Events)...)
	}
	want := slices.DeleteFunc(slices.Clone(w.written), func(e entry) bool { return e.Partition != partition })
	return read, sameList("a full read of "+partition, read, want)
}

func (w *follow) Check(ctx context.Context) error {
	read, err := w.readAll(ctx, partitions[0])
	if err == nil {
		_, err = w.readAll(ctx, partitions[1])
	}
	rng := rand.New(rand.NewPCG(0, 0))
	for err == nil && ctx.Err() == nil && len(w.followed) < len(read) {
		err = w.follow(ctx, rng)
	}
	for before := -1; err == nil && len(w.fed) > before; {
		before = len(w.fed)
		err = w.drain(ctx, rng)
	}
	if err != nil {
		return err
	}
	return errors.Join(sameList("followed events", w.followed, read), sameList("events of the feed", w.fed, w.written))
}
