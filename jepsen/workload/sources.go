package workload

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// A source is a queue or a group, as its workers see it.
type source interface {
	create(context.Context, *commands.Retry) error
	add(j job, keyed bool) *commands.Mutation
	take(context.Context, *rand.Rand) (*commands.Stamp, []taken, error)
	unfinished(context.Context) (uint64, error)
}

type taken struct {
	data  []byte
	token string
	// sequences names the job, if its token is that of a batch.
	sequences []uint64
}

// Each source, and the topic behind a group, has this name.
const jobs = "jobs"

func claiming(rng *rand.Rand) *commands.Claiming {
	return &commands.Claiming{Max: 1 + rng.Uint32N(6), Lease: durationpb.New(lease), Wait: durationpb.New(lease / 5)}
}

func keyOf(j job, keyed bool) string {
	if keyed {
		return j.LockKey
	}
	return ""
}

type queue struct{ Session }

func (q queue) create(ctx context.Context, retry *commands.Retry) error {
	_, err := Settle(ctx, q.Session, commands.OpPutResource,
		&commands.PutResourceRequest{Meta: q.command(), Kind: "queue", Name: jobs, Settings: &commands.Settings{Retry: retry}})
	return err
}

func (queue) add(j job, keyed bool) *commands.Mutation {
	return &commands.Mutation{Enqueue: &commands.Enqueue{Queue: jobs, Data: encode(j), Key: keyOf(j, keyed)}}
}

func (q queue) take(ctx context.Context, rng *rand.Rand) (*commands.Stamp, []taken, error) {
	if rng.IntN(3) == 0 {
		return q.claimOne(ctx, rng)
	}
	reply, err := Settle(ctx, q.Session, commands.OpReceiveQueue,
		&commands.ReceiveRequest{Meta: q.command(), Queue: jobs, Claiming: claiming(rng)})
	var all []taken
	for _, d := range reply.Deliveries {
		all = append(all, taken{data: d.Data, token: d.Token})
	}
	return reply.Stamp, all, err
}

// claimOne asks for a listed message, as often as not one that another worker holds.
func (q queue) claimOne(ctx context.Context, rng *rand.Rand) (*commands.Stamp, []taken, error) {
	state := []string{"ready", "leased"}[rng.IntN(2)]
	list, err := Settle(ctx, q.Session, commands.OpListMessages,
		&commands.ListMessagesRequest{Meta: q.scope(), Queue: jobs, State: state, Limit: 10})
	if err != nil || len(list.Messages) == 0 {
		return nil, nil, err
	}
	message := list.Messages[rng.IntN(len(list.Messages))]
	reply, err := Settle(ctx, q.Session, commands.OpClaimMessage,
		&commands.ClaimRequest{Meta: q.command(), Queue: jobs, Id: message.Id, Due: message.Due, Lease: durationpb.New(lease)})
	return reply.Stamp, []taken{{data: reply.Delivery.GetData(), token: reply.Delivery.GetToken()}}, err
}

func (q queue) unfinished(ctx context.Context) (uint64, error) {
	info, err := Settle(ctx, q.Session, commands.OpGetQueue, &commands.QueueRequest{Meta: q.scope(), Queue: jobs})
	return info.Ready + info.Scheduled + info.Leased, err
}

type group struct{ Session }

func (g group) create(ctx context.Context, retry *commands.Retry) error {
	_, err := Settle(ctx, g.Session, commands.OpCreateGroup,
		&commands.CreateGroupRequest{Meta: g.command(), Group: jobs, Source: &commands.GroupSource{Topic: jobs}, Retry: retry})
	return err
}

func (group) add(j job, keyed bool) *commands.Mutation {
	event := &commands.NewEvent{Type: "Job", Data: encode(j), Key: keyOf(j, keyed)}
	return &commands.Mutation{Publish: &commands.Publish{Topic: jobs, Events: []*commands.NewEvent{event}}}
}

func (g group) take(ctx context.Context, rng *rand.Rand) (*commands.Stamp, []taken, error) {
	batch := rng.IntN(3) > 0
	reply, err := Settle(ctx, g.Session, commands.OpReceiveGroup,
		&commands.GroupReceiveRequest{Meta: g.command(), Group: jobs, Claiming: claiming(rng), Batch: batch})
	all, token := make([]taken, len(reply.Deliveries)), ""
	for i, d := range slices.Backward(reply.Deliveries) {
		token = cmp.Or(d.Token, token)
		if all[i] = (taken{data: d.Event.GetData(), token: token}); batch {
			all[i].sequences = []uint64{d.Event.GetSequence()}
		}
	}
	return reply.Stamp, all, err
}

func (g group) unfinished(ctx context.Context) (uint64, error) {
	found, err := Settle(ctx, g.Session, commands.OpGetGroup, &commands.GroupRequest{Meta: g.scope(), Group: jobs})
	return found.Info.GetLag(), err
}
