package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/commands"
)

const revocationName = "revocation"

// revocation makes and revokes keys. On every node, a key works from the moment that it is made,
// and neither reads nor writes once it is revoked.
type revocation struct {
	Session
	revoked []*commands.CreatedKey
}

func (w *revocation) Start(ctx context.Context) ([]Actor, error) {
	_, err := Settle(ctx, w.Session, commands.OpPutPrincipal, &commands.PutPrincipalRequest{
		Meta: w.command(), Name: "guest", Grants: []*commands.Grant{{Kind: "set", Resource: set, Permissions: []string{"read", "write"}}},
	})
	return []Actor{w.step}, err
}

func (w *revocation) readRequest() *commands.ReadStreamRequest {
	return &commands.ReadStreamRequest{Meta: w.scope(), Log: &commands.Log{Set: set, Stream: "guestbook"}, Limit: 1}
}

func (w *revocation) step(ctx context.Context, _ *rand.Rand) error {
	key, err := Settle(ctx, w.Session, commands.OpCreateKey, &commands.CreateKeyRequest{Meta: w.command(), Principal: "guest"})
	if err != nil || key.Key == "" { // A replayed receipt omits the key.
		return err
	}
	if _, err := Settle(ctx, w.as(key.Key), commands.OpReadStream, w.readRequest()); err != nil {
		return fmt.Errorf("the new key %s: %w", key.Id, err)
	}
	var written *commands.Receipt
	var revoked *commands.Done
	var racing errgroup.Group
	racing.Go(func() (err error) {
		written, err = w.as(key.Key).Commit(ctx, appendTo("guestbook", key.Id))
		return unless(err, errors.Is(err, commands.Unauthenticated))
	})
	racing.Go(func() (err error) {
		revoked, err = Settle(ctx, w.Session, commands.OpRevokeKey, &commands.RevokeKeyRequest{Meta: w.command(), Id: key.Id})
		return err
	})
	if err := racing.Wait(); err != nil {
		return err
	}
	if written.Stamp.GetPosition() > revoked.Stamp.Position {
		return fmt.Errorf("key %s wrote at position %d, after its revocation at %d", key.Id, written.Stamp.Position, revoked.Stamp.Position)
	}
	w.revoked = append(w.revoked, key)
	for _, node := range w.endpoints {
		racing.Go(func() error {
			_, err := w.as(key.Key).on(node).attempt(ctx, firstTimeout, commands.OpReadStream.Operation, w.readRequest())
			return unless(mustBeRefused(key, err), undecided(err))
		})
	}
	return racing.Wait()
}

func mustBeRefused(key *commands.CreatedKey, err error) error {
	if errors.Is(err, commands.Unauthenticated) {
		return nil
	}
	return errors.Join(fmt.Errorf("the revoked key %s was not refused", key.Id), err)
}

func (w *revocation) Check(ctx context.Context) error {
	for _, key := range w.revoked {
		_, err := Settle(ctx, w.as(key.Key), commands.OpReadStream, w.readRequest())
		if err := mustBeRefused(key, err); err != nil {
			return err
		}
	}
	return nil
}
