package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/client"
)

// A readModel is an eventStore that folds its events into a document for each stream.
type readModel interface {
	// prepareProjection does what a service does once, before the clock starts.
	prepareProjection(ctx context.Context) error
	// project returns once all stored events are in the summaries, and recorded as done in the same commits.
	project(ctx context.Context) error
	summaries(ctx context.Context, take func(summary)) error
}

// A summary is the document of a stream. InOrder counts the events that came right after the one before.
type summary struct {
	Order    string `json:"order"`
	Customer string `json:"customer"`
	Status   string `json:"status"`
	Events   int    `json:"events"`
	InOrder  int    `json:"in_order"`
	Total    int    `json:"total"`
}

func (s summary) after(e placed) summary {
	if step, _ := strconv.Atoi(e.Step); step == s.Events+1 {
		s.InOrder++
	}
	return summary{e.Order, e.Customer, e.Status, s.Events + 1, s.InOrder, s.Total + e.Total}
}

func runProject(ctx context.Context, t *trial, store eventStore) (speed, error) {
	return projectStreams(ctx, t, store, t.storedStreams)
}

func runProjectHot(ctx context.Context, t *trial, store eventStore) (speed, error) {
	return projectStreams(ctx, t, store, 1)
}

func projectStreams(ctx context.Context, t *trial, store eventStore, streams int) (speed, error) {
	model, each := store.(readModel), t.storedStreams*eventsPerStream/streams
	if err := cmp.Or(store.load(ctx, make(streamHeads, streams).fill(each)), model.prepareProjection(ctx)); err != nil {
		return speed{}, err
	}
	result, err := t.once(ctx, streams*each, model.project)
	if err != nil {
		return speed{}, err
	}
	right := 0
	err = model.summaries(ctx, func(s summary) {
		if s.Events == each && s.InOrder == each && s.Total == 4200*each {
			right++
		}
	})
	if err == nil && right != streams {
		err = fmt.Errorf("%d of %d summaries are right", right, streams)
	}
	return result, err
}

func (k keyloadStore) summaryCollection() *client.Collection[summary] {
	return client.NewCollection[summary](k.cluster.client, "summaries")
}

func (k keyloadStore) projection() *client.Projection[placed] {
	summaries := k.summaryCollection()
	return client.NewSet[placed](k.cluster.client, orders).Projection(projector, func(tx *client.Tx, e client.Event[placed]) error {
		s := summaries.In(tx, e.Stream)
		s.Put(s.Data.after(e.Data))
		return nil
	})
}

func (k keyloadStore) prepareProjection(ctx context.Context) error {
	return k.projection().Create(ctx, client.GroupConfig{})
}

func (k keyloadStore) project(ctx context.Context) error {
	ctx, stop := inBackground(ctx, func(ctx context.Context) error { return k.projection().Work(ctx) })
	defer stop()
	if err := k.projection().CatchUp(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (k keyloadStore) summaries(ctx context.Context, take func(summary)) error {
	for d, err := range k.summaryCollection().List(ctx, "") {
		if err != nil {
			return err
		}
		take(d.Data)
	}
	return nil
}

// prepareProjection leaves room in the pages, so that an update touches no index.
func (p postgresStore) prepareProjection(ctx context.Context) error {
	return p.exec(ctx, `
		CREATE TABLE summaries (id text COLLATE "C" PRIMARY KEY, data text NOT NULL) WITH (fillfactor = 45);
		CREATE TABLE checkpoint AS SELECT 0::bigint AS sequence;
		CHECKPOINT`)
}

// An eventPage is the decoded events between two sequences.
type eventPage struct {
	after, through int64
	streams        []string
	events         []placed
}

// project reads and decodes the next pages while it commits one.
func (p postgresStore) project(ctx context.Context) error {
	pages := make(chan eventPage, 2)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(pages)
		for after := int64(0); ; {
			page, err := p.eventsAfter(ctx, after)
			if err != nil || len(page.events) == 0 {
				return err
			}
			select {
			case pages <- page:
				after = page.through
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	both.Go(func() error {
		conn, err := p.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
		for page := range pages {
			if err := projectPage(ctx, conn.Conn(), page); err != nil {
				return err
			}
		}
		return nil
	})
	return both.Wait()
}

func (p postgresStore) eventsAfter(ctx context.Context, after int64) (eventPage, error) {
	page := eventPage{after: after, streams: make([]string, 0, batchSize), events: make([]placed, 0, batchSize)}
	rows, _ := p.pool.Query(ctx, `SELECT sequence, stream, type, data FROM events WHERE sequence > $1 ORDER BY sequence LIMIT $2`, after, batchSize)
	var stream string
	_, err := pgx.ForEachRow(rows, []any{&page.through, &stream, nil, nil}, func() error {
		page.streams, page.events = append(page.streams, stream), append(page.events, placed{})
		return client.JSON{}.Unmarshal(rows.RawValues()[3], &page.events[len(page.events)-1])
	})
	return page, err
}

// projectPage is one transaction of two round trips. The checkpoint's row is its only lock.
func projectPage(ctx context.Context, conn *pgx.Conn, page eventPage) error {
	held := make(map[string]summary, len(page.streams))
	for _, stream := range page.streams {
		held[stream] = summary{}
	}
	ids := slices.Sorted(maps.Keys(held))
	var read, write pgx.Batch
	read.Queue(`BEGIN`)
	read.Queue(`UPDATE checkpoint SET sequence = $2 WHERE sequence = $1 RETURNING sequence`, page.after, page.through).QueryRow(func(row pgx.Row) error { return row.Scan(nil) })
	read.Queue(`SELECT id, data FROM summaries WHERE id = ANY ($1)`, ids).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var s summary
			if err := (client.JSON{}).Unmarshal(rows.RawValues()[1], &s); err != nil {
				return err
			}
			held[string(rows.RawValues()[0])] = s
		}
		return rows.Err()
	})
	if err := conn.SendBatch(ctx, &read).Close(); err != nil {
		return err
	}
	for i, stream := range page.streams {
		held[stream] = held[stream].after(page.events[i])
	}
	documents := make([]string, len(ids))
	for i, id := range ids {
		data, err := client.JSON{}.Marshal(held[id])
		if err != nil {
			return err
		}
		documents[i] = string(data)
	}
	write.Queue(`INSERT INTO summaries SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT (id) DO UPDATE SET data = excluded.data`, ids, documents)
	write.Queue(`COMMIT`)
	return conn.SendBatch(ctx, &write).Close()
}

func (p postgresStore) summaries(ctx context.Context, take func(summary)) error {
	return decodeRows(ctx, p, take, `SELECT data FROM summaries`)
}
