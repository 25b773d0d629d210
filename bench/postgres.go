package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const postgresSchema = `
CREATE TABLE events (
	sequence bigserial PRIMARY KEY,
	stream   text NOT NULL,
	revision bigint NOT NULL,
	id       text NOT NULL UNIQUE,
	type     text NOT NULL,
	time     timestamptz NOT NULL DEFAULT now(),
	data     text NOT NULL,
	UNIQUE (stream, revision));
CREATE TABLE documents (id text PRIMARY KEY, revision bigint NOT NULL, data text NOT NULL) WITH (fillfactor = 70);
CREATE TABLE jobs (place bigserial PRIMARY KEY, id text, data text NOT NULL);
CREATE UNIQUE INDEX ON jobs (id) WHERE id IS NOT NULL`

const (
	insertEvent  = `INSERT INTO events (stream, revision, id, type, data) VALUES ($1, $2, $3, '` + eventType + `', $4)`
	selectEvents = `SELECT sequence, stream, revision, id, type, time, data FROM events `
)

// postgresStore relies on pgx to prepare each statement once for each session.
type postgresStore struct{ pool *pgxpool.Pool }

func (p postgresStore) exec(ctx context.Context, sql string, args ...any) error {
	_, err := p.pool.Exec(ctx, sql, args...)
	return err
}

func (p postgresStore) count(ctx context.Context, from string) (n int, err error) {
	err = p.pool.QueryRow(ctx, "SELECT count(*) FROM "+from).Scan(&n)
	return n, err
}

// visitRows visits the last column of each row, in place, and decodes no other.
func visitRows(rows pgx.Rows, visit visitor) (n int, err error) {
	for ; rows.Next(); n++ {
		columns := rows.RawValues()
		visit(columns[len(columns)-1])
	}
	return n, rows.Err()
}

func (p postgresStore) query(ctx context.Context, visit visitor, sql string, args ...any) error {
	rows, err := p.pool.Query(ctx, sql, args...)
	if err == nil {
		_, err = visitRows(rows, visit)
	}
	return err
}

func (p postgresStore) append(ctx context.Context, e event) error {
	return p.exec(ctx, insertEvent, e.name(), e.revision, newID(), e.data())
}

func (p postgresStore) commit(ctx context.Context, e event) error {
	return p.exec(ctx, `WITH
		document AS (INSERT INTO documents VALUES ($1, $2, $4) ON CONFLICT (id) DO UPDATE SET revision = $2, data = $4),
		job AS (INSERT INTO jobs (data) VALUES ($4)) `+insertEvent, e.name(), e.revision, newID(), e.data())
}

func (p postgresStore) committed(ctx context.Context) (documents, jobs int, err error) {
	documents, documentsErr := p.count(ctx, "documents")
	jobs, jobsErr := p.count(ctx, "jobs")
	return documents, jobs, errors.Join(documentsErr, jobsErr)
}

func (postgresStore) importLine(e event) []byte {
	return fmt.Appendf(nil, "%s\t%d\t%s\t%s\t%s\n", e.name(), e.revision, newID(), eventType, e.data())
}

func (p postgresStore) copyFrom(ctx context.Context, lines io.Reader) error {
	return p.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		_, err := conn.Conn().PgConn().CopyFrom(ctx, lines, `COPY events (stream, revision, id, type, data) FROM STDIN`)
		return err
	})
}

func (p postgresStore) importFile(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return p.copyFrom(ctx, file)
}

func (p postgresStore) load(ctx context.Context, events []event) error {
	if err := p.copyFrom(ctx, bytes.NewReader(importLines(p, events))); err != nil {
		return err
	}
	return p.exec(ctx, `VACUUM ANALYZE events`)
}

func (p postgresStore) read(ctx context.Context, stream int, visit visitor) error {
	return p.query(ctx, visit, selectEvents+`WHERE stream = $1 ORDER BY revision`, event{stream: stream}.name())
}

func (p postgresStore) scan(ctx context.Context, visit visitor) error {
	return p.query(ctx, visit, selectEvents+`ORDER BY sequence`)
}

// postgresConsumer claims a batch with one statement, and acknowledges it by committing. Its row
// locks are the lease, so each batch is written once.
type postgresConsumer struct {
	postgresStore
	claim      string
	pending    string // The rows that are not finished.
	lowLatency bool
}

func (p postgresStore) openQueue(_ context.Context, lowLatency bool) (queue, error) {
	claim := fmt.Sprintf(`DELETE FROM jobs WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM jobs ORDER BY place LIMIT %d FOR UPDATE SKIP LOCKED)) RETURNING id, data`, batchSize)
	return postgresConsumer{p, claim, "jobs", lowLatency}, nil
}

// openGroup keeps a row for each stream with events to handle. Whoever locks it has the stream.
func (p postgresStore) openGroup(ctx context.Context) (consumer, error) {
	claim := fmt.Sprintf(`WITH claimed AS (
			DELETE FROM behind WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM behind ORDER BY since LIMIT %d FOR UPDATE SKIP LOCKED)) RETURNING stream, handled)
		SELECT run.* FROM claimed, LATERAL (%s WHERE stream = claimed.stream AND revision > handled ORDER BY revision) run`,
		batchSize/eventsPerStream, selectEvents)
	return postgresConsumer{p, claim, "behind", false}, p.exec(ctx, `
		CREATE TABLE behind AS SELECT stream, 0 AS handled, min(sequence) AS since FROM events GROUP BY stream;
		CREATE INDEX ON behind (since);
		ANALYZE behind`)
}

// enqueue notifies only a low-latency queue, because commits that notify take turns at one lock.
func (c postgresConsumer) enqueue(ctx context.Context, e event) error {
	sql := `INSERT INTO jobs (id, data) VALUES ($1, $2)`
	if c.lowLatency {
		sql += ` RETURNING pg_notify('jobs', '')`
	}
	return c.exec(ctx, sql, newID(), e.data())
}

func (c postgresConsumer) work(ctx context.Context, handle visitor) error {
	return together(ctx, workersFor(c.lowLatency), func(ctx context.Context, _ int) error {
		return c.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			// A plan made while the table was empty would otherwise sort all of it for each batch.
			_, err := conn.Exec(ctx, `LISTEN jobs; SET enable_sort = off`)
			for err == nil {
				var handled int
				switch handled, err = c.handleBatch(ctx, conn, handle); {
				case err == nil && c.lowLatency:
					_, err = conn.Conn().WaitForNotification(ctx)
				case handled < batchSize:
					time.Sleep(20 * time.Millisecond) // Lets a batch gather.
				}
			}
			return err
		})
	})
}

func (c postgresConsumer) handleBatch(ctx context.Context, conn *pgxpool.Conn, handle visitor) (handled int, err error) {
	var batch pgx.Batch
	batch.Queue(`BEGIN`)
	batch.Queue(c.claim).Query(func(rows pgx.Rows) (err error) {
		handled, err = visitRows(rows, handle)
		return err
	})
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return 0, err
	}
	_, err = conn.Exec(ctx, `COMMIT`)
	return handled, err
}

func (c postgresConsumer) unfinished(ctx context.Context) (int, error) {
	return c.count(ctx, c.pending)
}
