package client_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func depositOne(account) (client.Decision[accountEvent], error) {
	return client.Decision[accountEvent]{Events: []accountEvent{deposited{1}}}, nil
}

func TestExecuteUnderAnIDOfAnotherStreamOrScopeIsAConflict(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	_, err := client.NewAggregate(accountsIn(c), balance()).Execute(ctx, "pay-1", "a", depositOne)
	check(t, err)
	for stream, scopes := range map[string][]*client.Client{"a": {c.Partition("p"), c.Database("d"), c.Tenant("t")}, "b": {c}} {
		for _, scope := range scopes {
			_, err := client.NewAggregate(accountsIn(scope), balance()).Execute(ctx, "pay-1", stream, depositOne)
			wantError(t, err, commands.Conflict)
		}
	}
}

func TestExecuteDecidesAgainAfterAnyLostRace(t *testing.T) {
	t.Parallel()
	for name, rival := range map[string]func(*client.Client, *client.Collection[int]) client.Mutation{
		"an append": func(c *client.Client, _ *client.Collection[int]) client.Mutation {
			return accountsIn(c).Stream("a").Append(deposited{1})
		},
		"a deleted stream": func(c *client.Client, _ *client.Collection[int]) client.Mutation {
			return accountsIn(c).Stream("a").Delete()
		},
		"a put":    func(_ *client.Client, d *client.Collection[int]) client.Mutation { return d.Put("d", 2) },
		"a delete": func(_ *client.Client, d *client.Collection[int]) client.Mutation { return d.Delete("d") },
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx, decided := keyloadtest.Start(t), patient(t), 0
			documents := client.NewCollection[int](c, "c")
			commit(t, c, documents.Put("d", 1))
			receipt, err := client.NewAggregate(accountsIn(c), balance()).Execute(ctx, "id", "a", func(a account) (client.Decision[accountEvent], error) {
				decision, _ := depositOne(a)
				if d, err := documents.Get(ctx, "d"); err == nil {
					decision.Also = []client.Mutation{documents.Delete("d", client.Expect(d.Revision))}
				}
				if decided++; decided == 1 {
					commit(t, c, rival(c, documents))
				}
				return decision, nil
			})
			check(t, err)
			stored, err := c.Receipt(ctx, "id")
			check(t, err)
			same(t, []any{decided, stored.Stamp.CommandId, stored.Stamp.Position}, []any{2, "id", receipt.Stamp.Position})
		})
	}
}

func TestExecuteStopsAtAnExpectationThatItRepeats(t *testing.T) {
	t.Parallel()
	c, ctx, decided := keyloadtest.Start(t), patient(t), 0
	aggregate := client.NewAggregate(accountsIn(c), balance())
	_, err := aggregate.Execute(ctx, "id", "a", func(a account) (client.Decision[accountEvent], error) {
		decided++
		decision, _ := depositOne(a)
		decision.Also = []client.Mutation{client.NewCollection[int](c, "c").Put("d", decided, client.Expect(9))}
		return decision, nil
	})
	wantError(t, err, commands.RevisionConflict)
	same(t, decided, 2)
	_, err = aggregate.Execute(ctx, "id", "a", depositOne)
	check(t, err)
}

// That client sent no intent, and went on under a derived ID after each lost race.
func TestExecuteKnowsTheIDsOfTheFirstClient(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	stream := accountsIn(c).Stream("a")
	_, err := c.Commit(ctx, "pay-1", stream.Append(deposited{1}, client.Expect(9)))
	wantError(t, err, commands.RevisionConflict)
	first, err := c.Commit(ctx, "0da3174c441a36c80c2ecf4b09fc7fa4-1", stream.Append(deposited{1}, client.Expect(0)))
	check(t, err)
	again, err := client.NewAggregate(accountsIn(c), balance()).Execute(ctx, "pay-1", "a", depositOne)
	check(t, err)
	same(t, proto.Equal(again, first), true)

	deposit(t, c.Partition("p"), "a", 1)
	_, err = client.NewAggregate(accountsIn(c.Partition("p")), balance()).Execute(ctx, "pay-1", "a", depositOne)
	wantError(t, err, commands.Conflict)
}
