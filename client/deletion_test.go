package client_test

import (
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

type pinged struct{}

func (pinged) EventType() string { return "Pinged" }

func TestDropping(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	fill := func(c *client.Client) {
		_, err := c.Commit(ctx, "", client.NewCollection[int](c, "x").Put("a", 1), client.NewQueue[int](c, "x").Enqueue(1),
			client.NewSet(c, "x", pinged{}).Stream("a").Append(pinged{}), client.NewTopic(c, "x", pinged{}).Publish(pinged{}))
		check(t, err)
	}
	left := func(c *client.Client) (counts []uint64) {
		list, err := client.Call(ctx, c, commands.OpListResources, &commands.ListResourcesRequest{})
		check(t, err)
		for _, r := range list.Resources {
			counts = append(counts, r.Count)
		}
		return counts
	}
	fill(c)
	fill(c.Partition("p"))
	fill(c.Database("other"))

	wantError(t, client.NewCollection[int](c.Partition("p"), "x").Drop(ctx), commands.Validation)
	check(t, c.DropPartition(ctx, "p"))
	same(t, left(c.Partition("p")), []uint64{0, 0, 0, 0})
	check(t, c.DropDatabase(ctx, "other"))
	same(t, left(c.Database("other")), nil)
	same(t, left(c), []uint64{1, 1, 1, 1})

	check(t, client.NewCollection[int](c, "x").Drop(ctx))
	check(t, client.NewQueue[int](c, "x").Drop(ctx))
	check(t, client.NewSet(c, "x", pinged{}).Drop(ctx))
	check(t, client.NewTopic(c, "x", pinged{}).Drop(ctx))
	same(t, left(c), nil)
	wantError(t, client.NewCollection[int](c, "x").Drop(ctx), commands.NotFound)
}
