package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/commands"
)

// retry sends each command many times under one ID: with its reply dropped, to two nodes at once,
// and again much later. Every answer must be the same bytes, and the effect must happen once.
type retry struct {
	Session
	sent []answered
}

type answered struct {
	request *commands.CommitRequest
	body    []byte
}

type padded struct{ ID, Padding string }

// padding makes entries span sectors, and fills segments and checkpoints. It does not compress.
func padding(rng *rand.Rand) string {
	letters := make([]byte, rng.IntN(8<<10))
	for i := range letters {
		letters[i] = 'a' + byte(rng.IntN(26))
	}
	return string(letters)
}

func (w *retry) Start(context.Context) ([]Actor, error) { return []Actor{w.step}, nil }

func (w *retry) step(ctx context.Context, rng *rand.Rand) error {
	meta := w.command()
	payload := padded{meta.CommandId, padding(rng)}
	request := &commands.CommitRequest{Meta: meta, Mutations: []*commands.Mutation{appendTo("once", payload)}}
	hangUp := time.Duration(rng.Int64N(int64(5 * time.Millisecond)))
	if _, err := w.attempt(ctx, hangUp, commands.OpCommit.Operation, request); err != nil && !undecided(err) {
		return err
	}
	var twins [2]*exchange
	var racing errgroup.Group
	for i := range twins {
		racing.Go(func() (err error) {
			twins[i], err = w.through(viaHTTP).persist(ctx, commands.OpCommit.Operation, request)
			return err
		})
	}
	if err := racing.Wait(); err != nil {
		return err
	}
	w.sent = append(w.sent, answered{request, twins[0].body})

	changed := &commands.CommitRequest{Meta: meta, Mutations: []*commands.Mutation{appendTo("once", padded{ID: "changed"})}}
	if _, err := Settle(ctx, w.Session, commands.OpCommit, changed); !errors.Is(err, commands.Conflict) {
		return errors.Join(fmt.Errorf("other content under the ID %s was no Conflict", meta.CommandId), err)
	}
	earlier := w.sent[rng.IntN(len(w.sent))]
	late, err := w.through(viaHTTP).persist(ctx, commands.OpCommit.Operation, earlier.request)
	if err != nil {
		return err
	}
	return errors.Join(sameBytes(twins[0].body, twins[1].body), sameBytes(earlier.body, late.body))
}

func sameBytes(first, again []byte) error {
	if !bytes.Equal(first, again) {
		return fmt.Errorf("two outcomes: one command was answered %s and %s", first, again)
	}
	return nil
}

func (w *retry) Check(ctx context.Context) error {
	events, err := payloads[padded](ctx, w.Session, "once")
	if err != nil {
		return err
	}
	var got, want []string
	for _, event := range events {
		got = append(got, event.ID)
	}
	for _, command := range w.sent {
		want = append(want, command.request.Meta.CommandId)
	}
	return sameList("effects of retried commands", got, want)
}
