package workload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// project has workers that come and go share a projection of two partitions. It keeps a document for each
// stream, and counters that all streams share. Events fail at random, after they have written. In the end the
// documents must equal a count of the streams, and a writer who has waited must see its own events.
type project struct {
	Session
	db         *client.Client
	projection *client.Projection[sale]
	// rival has a client of its own, as another program would, and so takes no turns with the first.
	rival *client.Projection[sale]
}

const (
	tillCount, productCount = 8, 7
	talliesName             = "tallies"
)

var shops = []string{"north", "south"}

// A sale is an event of a till's stream.
type sale struct{ Product, Amount int }

func (sale) EventType() string { return "Happened" }

// A tally counts sales. That of a till also has a digest of their order.
type tally struct {
	Sales, Amount int
	Digest        uint32
}

func (t tally) ofProduct(s sale) tally { return tally{t.Sales + 1, t.Amount + s.Amount, 0} }
func (t tally) ofTill(s sale) tally {
	return tally{t.Sales + 1, t.Amount + s.Amount, 31*t.Digest + uint32(s.Amount)}
}

func tillName(i int) string    { return "till-" + strconv.Itoa(i) }
func productName(i int) string { return "product-" + strconv.Itoa(i) }

func projectionOfSales(db *client.Client) *client.Projection[sale] {
	tallies := client.NewCollection[tally](db, talliesName)
	return client.NewSet[sale](db, set).Projection("tallies", func(tx *client.Tx, e client.Event[sale]) error {
		till, product := tallies.In(tx, e.Stream), tallies.In(tx, productName(e.Data.Product))
		till.Put(till.Data.ofTill(e.Data))
		product.Put(product.Data.ofProduct(e.Data))
		if rand.IntN(50) == 0 {
			return errors.New("a whim")
		}
		return nil
	})
}

func (w *project) Start(ctx context.Context) ([]Actor, error) {
	w.db = w.roaming.Database(w.name)
	w.projection, w.rival = projectionOfSales(w.db), projectionOfSales(w.second.Database(w.name))
	retry := &commands.Retry{Lease: durationpb.New(lease), MaxAttempts: new(uint32(0)), Backoff: durationpb.New(lease / 50), MaxBackoff: durationpb.New(lease / 10)}
	err := w.insist(ctx, func(ctx context.Context) error {
		return w.projection.Create(ctx, client.GroupConfig{AllPartitions: true, Retry: retry})
	})
	return []Actor{w.sell, w.sell, w.shift(w.projection), w.shift(w.rival)}, err
}

func (w *project) sell(ctx context.Context, rng *rand.Rand) error {
	shop, till := shops[rng.IntN(len(shops))], ""
	var mutations []*commands.Mutation
	for range 1 + rng.IntN(20) {
		till = tillName(rng.IntN(tillCount))
		mutations = append(mutations, appendTo(till, sale{rng.IntN(productCount), 1 + rng.IntN(1000)}))
	}
	receipt, err := w.in(shop).Commit(ctx, mutations...)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, lease)
	defer cancel()
	if err := w.projection.Partition(shop).Wait(waiting, receipt); err != nil {
		return unless(err, waiting.Err() != nil || w.tolerates(err))
	}
	seen, err := w.tallies(ctx, shop, till)
	if want := receipt.Results[len(mutations)-1].GetRevision(); err == nil && uint64(seen[0].Sales) < want {
		err = fmt.Errorf("the projection had passed sale %d of %s in %s, but its tally has %d", want, till, shop, seen[0].Sales)
	}
	return err
}

func (w *project) tolerates(err error) bool {
	return undecided(err) || errors.Is(err, commands.Corruption) && w.damaged()
}

func (w *project) work(ctx context.Context, p *client.Projection[sale]) error {
	err := p.Work(ctx, client.AllPartitions(), client.Grace(lease/10), client.Logger(slog.New(slog.DiscardHandler)))
	return unless(err, w.tolerates(err))
}

// shift runs a worker for a while.
func (w *project) shift(p *client.Projection[sale]) Actor {
	return func(ctx context.Context, rng *rand.Rand) error {
		ctx, stop := context.WithTimeout(ctx, time.Duration(rng.Int64N(int64(4*lease))))
		defer stop()
		return w.work(ctx, p)
	}
}

func (w *project) tallies(ctx context.Context, shop string, ids ...string) (found []tally, err error) {
	err = w.insist(ctx, func(ctx context.Context) error {
		documents, err := client.NewCollection[tally](w.db.Partition(shop), talliesName).GetMany(ctx, ids...)
		found = nil
		for _, d := range documents {
			found = append(found, d.Data)
		}
		return err
	})
	return found, err
}

func (w *project) Check(ctx context.Context) error {
	working, stop := context.WithCancelCause(ctx)
	var worker sync.WaitGroup
	worker.Go(func() {
		for working.Err() == nil {
			if err := w.work(working, w.projection); err != nil {
				stop(err)
			}
		}
	})
	err := w.insist(working, w.projection.CatchUp)
	stop(nil)
	if worker.Wait(); err != nil {
		return errors.Join(err, context.Cause(working))
	}
	for _, shop := range shops {
		err = errors.Join(err, w.checkShop(ctx, shop))
	}
	return err
}

func (w *project) checkShop(ctx context.Context, shop string) error {
	var ids []string
	want := make([]tally, productCount+tillCount)
	for product := range productCount {
		ids = append(ids, productName(product))
	}
	for till := range tillCount {
		sales, err := payloads[sale](ctx, w.in(shop), tillName(till))
		if err != nil {
			return err
		}
		for _, s := range sales {
			want[s.Product], want[len(ids)] = want[s.Product].ofProduct(s), want[len(ids)].ofTill(s)
		}
		ids = append(ids, tillName(till))
	}
	got, err := w.tallies(ctx, shop, ids...)
	if err != nil {
		return err
	}
	return sameList("the tallies of products and then tills in "+shop, got, want)
}
