package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/keyload/keyload/client"
)

// A service is an eventStore as a program with its own types uses it. All decode with client.JSON.
type service interface {
	// execute folds a stream's events, and appends what decide makes of the result unless the stream has grown.
	execute(ctx context.Context, stream int, decide func(orderState) placed) error
	// loadOrders stores the first orders in bulk, and indexes them by status and time.
	loadOrders(ctx context.Context, count int) error
	// newest returns a page of the orders of one status, the newest first.
	newest(ctx context.Context, status string) ([]order, error)
}

// placed is the payload of an event.
type placed struct {
	Order    string `json:"order"`
	Step     string `json:"step"`
	Sent     string `json:"sent"`
	Customer string `json:"customer"`
	Status   string `json:"status"`
	Currency string `json:"currency"`
	Total    int    `json:"total"`
	Gift     bool   `json:"gift"`
	Lines    []line `json:"lines"`
	Note     string `json:"note"`
}

type line struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

func (placed) EventType() string { return eventType }

type orderState struct {
	Events, Total int
	Last          placed
}

func (s orderState) after(e placed) orderState { return orderState{s.Events + 1, s.Total + e.Total, e} }

// runExecute has so many streams that they hardly grow while it runs.
func runExecute(ctx context.Context, t *trial, store eventStore) (speed, error) {
	t.storedStreams *= 5
	written, err := preload(ctx, t, store)
	if err != nil {
		return speed{}, err
	}
	result, err := t.measure(ctx, writing(written, t.callers, func(ctx context.Context, next event) error {
		return store.(service).execute(ctx, next.stream, func(s orderState) placed {
			data, e := event{stream: next.stream, revision: s.Events + 1}.data(), s.Last
			e.Step, e.Customer = string(data[revisionField.from:revisionField.to]), string(data[noiseField.from:noiseField.to])
			return e
		})
	}))
	if err != nil {
		return speed{}, err
	}
	return result, checkEvents(ctx, store, written)
}

// An order is a document of about 200 bytes.
type order struct {
	Number   int       `json:"number"`
	Status   string    `json:"status"`
	Placed   time.Time `json:"placed"`
	Customer string    `json:"customer"`
	Total    int       `json:"total"`
	Lines    []line    `json:"lines"`
}

const statusCount, pageLength = 10, 20

func statusOf(number int) string { return "status-" + strconv.Itoa(number%statusCount) }
func (o order) id() string       { return fmt.Sprint(o.Customer[:8], "-", o.Number) }

// orderNumbered gives orders IDs that say nothing of their time.
func orderNumbered(number int) order {
	var customer [idLength]byte
	noise := rand.NewPCG(uint64(number), 0)
	putHex(customer[:], noise.Uint64(), noise.Uint64())
	placed := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(number) * 1234567 * time.Microsecond)
	return order{number, statusOf(number), placed, string(customer[:]), 4200, []line{{"A-1042", 2}, {"B-77", 1}}}
}

func runQuery(ctx context.Context, t *trial, store eventStore) (speed, error) {
	count := 100 * t.storedStreams
	if err := store.(service).loadOrders(ctx, count); err != nil {
		return speed{}, err
	}
	return t.measure(ctx, func(ctx context.Context, _ int) (int, error) {
		want := count - 1 - rand.IntN(statusCount)
		page, err := store.(service).newest(ctx, statusOf(want))
		for i, o := range page {
			if o.Number != want-i*statusCount {
				return 0, fmt.Errorf("order %d came in place %d of %s", o.Number, i+1, statusOf(want))
			}
		}
		return 1, expect(err, len(page), pageLength)
	})
}

// keyloadService holds the handles that a program would make at its start.
type keyloadService struct {
	aggregate *client.Aggregate[orderState, placed]
	orders    *client.Collection[order]
}

func newKeyloadService(c *client.Client) keyloadService {
	return keyloadService{
		client.NewAggregate(client.NewSet[placed](c, orders), client.Reducer[orderState, placed]{
			Name: "order", Apply: func(s orderState, e client.Event[placed]) (orderState, error) { return s.after(e.Data), nil },
		}),
		client.NewCollection[order](c, orders),
	}
}

func (k keyloadStore) execute(ctx context.Context, stream int, decide func(orderState) placed) error {
	_, err := k.cluster.service.aggregate.Execute(ctx, newID(), event{stream: stream}.name(), func(s orderState) (client.Decision[placed], error) {
		return client.Decision[placed]{Events: []placed{decide(s)}}, nil
	})
	return err
}

func (c *cluster) putOrders(ctx context.Context, count int) error {
	return inParallel(ctx, count/batchSize, workers, func(ctx context.Context, batch int) error {
		puts := make([]client.Mutation, batchSize)
		for i := range puts {
			o := orderNumbered(batch*batchSize + i)
			puts[i] = c.service.orders.Put(o.id(), o)
		}
		_, err := c.client.Commit(ctx, "", puts...)
		return err
	})
}

func (k keyloadStore) loadOrders(ctx context.Context, count int) error {
	if err := k.cluster.service.orders.Index("by_status").Create(ctx, "/status", "/placed"); err != nil {
		return err
	}
	return k.cluster.putOrders(ctx, count)
}

func (k keyloadStore) newest(ctx context.Context, status string) ([]order, error) {
	page, err := k.cluster.service.orders.Index("by_status").Equal(status).Backward().Page(ctx, pageLength, "")
	found := make([]order, len(page.Items))
	for i, d := range page.Items {
		found[i] = d.Data
	}
	return found, err
}

// decodeRows decodes the last column of each row.
func decodeRows[T any](ctx context.Context, p postgresStore, take func(T), sql string, args ...any) error {
	var failure error
	err := p.query(ctx, func(data []byte) {
		var value T
		failure = cmp.Or(failure, client.JSON{}.Unmarshal(data, &value))
		take(value)
	}, sql, args...)
	return cmp.Or(err, failure)
}

// execute needs no transaction: the unique index on stream and revision refuses a rival.
func (p postgresStore) execute(ctx context.Context, stream int, decide func(orderState) placed) error {
	var state orderState
	name := event{stream: stream}.name()
	err := decodeRows(ctx, p, func(e placed) { state = state.after(e) }, `SELECT type, data FROM events WHERE stream = $1 ORDER BY revision`, name)
	if err != nil {
		return err
	}
	data, err := client.JSON{}.Marshal(decide(state))
	return cmp.Or(err, p.exec(ctx, insertEvent, name, state.Events+1, newID(), data))
}

// loadOrders makes an index that holds the documents too, so that a query never visits the table.
func (p postgresStore) loadOrders(ctx context.Context, count int) error {
	if err := p.exec(ctx, `CREATE TABLE orders (id text, revision bigint, status text, placed timestamptz, data text)`); err != nil {
		return err
	}
	_, err := p.pool.CopyFrom(ctx, pgx.Identifier{"orders"}, []string{"id", "revision", "status", "placed", "data"}, pgx.CopyFromSlice(count, func(i int) ([]any, error) {
		o := orderNumbered(i)
		data, err := client.JSON{}.Marshal(o)
		return []any{o.id(), 1, o.Status, o.Placed, data}, err
	}))
	return cmp.Or(err, p.exec(ctx, `ALTER TABLE orders ADD PRIMARY KEY (id); CREATE INDEX ON orders (status, placed DESC, id) INCLUDE (revision, data)`),
		p.exec(ctx, `VACUUM ANALYZE orders`), p.exec(ctx, `CHECKPOINT`))
}

func (p postgresStore) newest(ctx context.Context, status string) ([]order, error) {
	found := make([]order, 0, pageLength)
	err := decodeRows(ctx, p, func(o order) { found = append(found, o) }, newestOrders, status)
	return found, err
}

var newestOrders = fmt.Sprint(`SELECT id, revision, data FROM orders WHERE status = $1 ORDER BY placed DESC LIMIT `, pageLength)
