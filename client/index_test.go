package client_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

type booking struct {
	Student string
	At      time.Time
}

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// book stores bookings of ten students in turn, a millisecond apart.
func book(t *testing.T, c *client.Client, count int) *client.Collection[booking] {
	bookings := client.NewCollection[booking](c, "bookings")
	var puts []client.Mutation
	for i := range count {
		puts = append(puts, bookings.Put(fmt.Sprint(i), booking{fmt.Sprint("s", i%10), noon.Add(time.Duration(i) * time.Millisecond)}))
		if len(puts) == commands.MaxMutations || i == count-1 {
			commit(t, c, puts...)
			puts = nil
		}
	}
	return bookings
}

func idOf(d client.Document[booking]) string { return d.ID }

func TestAnIndexIsBuiltAndPaged(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	bookings := book(t, c, 2000)
	index := bookings.Index("by_student")
	check(t, index.Create(ctx, "/Student", "/At"))
	newest := index.Equal("s7").Backward()
	first, err := newest.Page(ctx, 1, "")
	check(t, err)
	second, err := newest.Page(ctx, 1, first.Cursor)
	check(t, err)
	same(t, []any{first.Items[0].ID, second.Items[0].Data}, []any{"1997", booking{"s7", noon.Add(1987 * time.Millisecond)}})
	same(t, collect(t, index.Equal("s0").From(noon).Before(noon.Add(30*time.Millisecond)).All(ctx), idOf), []string{"0", "10", "20"})
	count, err := index.From("s8").Count(ctx)
	check(t, err)
	same(t, count, 400)
	same(t, collect(t, bookings.ByID().Prefix("199").After("1992").Backward().All(ctx), idOf), []string{"1991", "1990", "199"})
	_, err = index.Equal(func() {}).Count(ctx)
	wantError(t, err, commands.Validation)

	commit(t, c, bookings.Put("twin", booking{At: noon}))
	err = bookings.Configure(ctx, &commands.Settings{Unique: []string{"/At"}})
	same(t, commands.AsProblem(err).GetDocuments(), []string{"0", "twin"})
	check(t, index.Drop(ctx))
	_, err = index.Count(ctx)
	wantError(t, err, commands.NotFound)
}

func TestABuildSurvivesAFailover(t *testing.T) {
	t.Parallel()
	cluster, ctx := keyloadtest.StartCluster(t, 3), patient(t)
	c := cluster.Client()
	index := book(t, c, 20_000).Index("by_student")
	_, err := client.Call(ctx, c, commands.OpPutResource, &commands.PutResourceRequest{
		Kind: "collection", Name: "bookings", AddIndexes: []*commands.Index{{Name: "by_student", Fields: []string{"/Student"}}},
	})
	check(t, err)
	cluster.Stop(cluster.Leader())
	check(t, index.Create(ctx, "/Student"))
	count, err := index.Equal("s3").Count(ctx)
	check(t, err)
	same(t, count, 2000)
}

func TestTransactionsKeepARuleOverARange(t *testing.T) {
	t.Parallel()
	base, errFull := keyloadtest.Start(t), errors.New("full")
	for name, held := range map[string]func(*client.Tx, client.Query[booking]) int{
		"count": func(tx *client.Tx, q client.Query[booking]) int { return int(q.CountIn(tx)) },
		"all":   func(tx *client.Tx, q client.Query[booking]) int { return len(q.In(tx, 100)) },
		"newest": func(tx *client.Tx, q client.Query[booking]) int {
			if last := q.Backward().In(tx, 1); len(last) > 0 {
				return last[0].Data.At.Second()
			}
			return 0
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx := base.Database(name), patient(t)
			bookings := client.NewCollection[booking](c, "bookings")
			index := bookings.Index("by_student")
			check(t, index.Create(ctx, "/Student", "/At"))
			var rivals sync.WaitGroup
			for i := range 40 {
				rivals.Go(func() {
					_, err := c.Transact(ctx, "", func(tx *client.Tx) error {
						n := held(tx, index.Equal("ada"))
						if n == 5 {
							return errFull
						}
						tx.Add(bookings.Put(fmt.Sprint(i), booking{"ada", noon.Add(time.Duration(n+1) * time.Second)}))
						return nil
					})
					if err != nil && !errors.Is(err, errFull) {
						t.Error(err)
					}
				})
			}
			rivals.Wait()
			same(t, collect(t, index.All(ctx), func(d client.Document[booking]) int { return d.Data.At.Second() }), []int{1, 2, 3, 4, 5})
		})
	}
}
