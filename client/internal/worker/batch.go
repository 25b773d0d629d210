package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// A Batch is a group's jobs of many keys, for one handler. It must settle each key's in order.
type Batch struct {
	// Jobs are in the order of their sequences, and Conn acts in their partition.
	Jobs []*Job
	Conn *conn.Conn
	// Contended is the time that the handler has lost to rivals. That is no reason for smaller batches.
	Contended time.Duration

	partition   *partition
	runs        []*run
	jobDuration time.Duration
}

// A BatchHandler settles a batch's jobs. Those that it leaves are released. Its context ends only with
// the worker's grace, so it must have no effect but by Commit.
type BatchHandler func(ctx context.Context, b *Batch)

// RunBatches is Run for a handler that takes all the jobs of a partition that are waiting.
func RunBatches(ctx context.Context, c *conn.Conn, config Config, source Source, handle BatchHandler) error {
	w := &worker{Config: config, conn: c, source: source, handlerFor: func(*conn.Conn) Handler { return nil }, batchHandler: handle}
	return w.work(ctx)
}

// partitionBatches is how many batches of one partition run at once. More would only collide, where the jobs
// that wait make the next batch larger.
const partitionBatches = 3

// mayReceiveBatch keeps a worker from receives that would mostly pass over the keys that it holds. The
// caller holds the lock.
func (w *worker) mayReceiveBatch() bool {
	return w.held+w.asked <= (partitionBatches-1)*commands.MaxPageItems && time.Now().After(w.restUntil)
}

// repeatsItsKeys reports whether a claim is a full reply whose last quarter brought no new key.
func (c *claim) repeatsItsKeys(jobs []Job) bool {
	return len(jobs) == commands.MaxPageItems && c.runs[len(c.runs)-1].jobs[0].Event.Sequence < jobs[len(jobs)*3/4].Event.Sequence
}

// runBatches is runQueue for a batch handler.
func (w *worker) runBatches() {
	for b := w.nextBatch(nil); b != nil; b = w.nextBatch(b) {
		b.execute()
	}
}

// nextBatch is next for whole claims: one, and others of its partition while the batch is small.
func (w *worker) nextBatch(last *Batch) *Batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last != nil { // A batch is an average already.
		last.partition.batches, w.jobDuration = last.partition.batches-1, cmp.Or(last.jobDuration, w.jobDuration)
		w.restUntil = time.Time{}
		w.changed.Broadcast()
	}
	first := slices.IndexFunc(w.queue, func(r *run) bool { return r.partition.batches < partitionBatches })
	if first < 0 {
		w.running--
		w.note(0, 0)
		return nil
	}
	jobs, claim := 0, w.queue[first].claim
	claim.partition.batches++
	b := &Batch{Conn: claim.partition.conn, partition: claim.partition}
	w.queue = slices.DeleteFunc(w.queue, func(r *run) bool {
		if r.claim != claim && (r.partition != b.partition || jobs > commands.MaxPageItems/2) {
			return false
		}
		b.runs, jobs, claim = append(b.runs, r), jobs+len(r.jobs), r.claim
		return true
	})
	b.Jobs = make([]*Job, 0, jobs)
	w.note(jobs, 0)
	return b
}

func (b *Batch) execute() {
	w, begun := b.partition.worker, time.Now()
	for _, r := range b.runs {
		r.refs.Add(1) // Until the batch ends, and finishes all at once.
		if r.reach(started); !r.mayStart(begun) {
			b.abandon(r, true)
			continue
		}
		for i := range r.jobs {
			r.jobs[i].run, b.Jobs = r, append(b.Jobs, &r.jobs[i])
		}
	}
	slices.SortFunc(b.Jobs, func(x, y *Job) int { return cmp.Compare(x.Event.Sequence, y.Event.Sequence) })
	returned := false
	defer func() {
		if b.finish(); !returned { // Nothing says which job is to blame.
			w.fail(errExited)
			w.mu.Lock()
			defer w.mu.Unlock()
			w.running--
		}
	}()
	w.batchHandler(w.handling, b)
	returned = true
	if len(b.Jobs) > 0 {
		b.jobDuration = (time.Since(begun) - b.Contended) / time.Duration(len(b.Jobs))
	}
}

func (b *Batch) finish() {
	finished := make([]*run, 0, len(b.runs))
	for _, r := range b.runs {
		if b.abandon(r, true); r.refs.Add(-1) == 0 {
			finished = append(finished, r)
		}
	}
	b.partition.worker.finishRuns(finished...)
}

// abandon closes a run, unless all its jobs are settled.
func (b *Batch) abandon(r *run, release bool) {
	if last := &r.jobs[len(r.jobs)-1]; last.acked || last.abandoned {
		return
	}
	acked := slices.IndexFunc(r.jobs, func(j Job) bool { return !j.acked })
	for i := range r.jobs[acked:] {
		r.jobs[acked+i].abandoned = true
	}
	r.close(acked, release)
}

// Abandoned reports whether a job of a batch has gone back, as it does with an earlier one of its key.
func (j *Job) Abandoned() bool { return j.abandoned }

// Fail settles a job as a Handler's error does.
func (b *Batch) Fail(job *Job, err error) {
	b.partition.settle(settlement{run: job.run, job: job, mutation: job.run.nack(job, err)})
	b.abandon(job.run, false)
}

// Commit is Job.Commit for some of the batch's jobs, in order. After an error that is no refusal, the
// handler must return.
func (b *Batch) Commit(jobs []*Job, effects *commands.CommitRequest, options conn.CallOptions) error {
	w := b.partition.worker
	var acks Acks
	for _, job := range jobs {
		acks.Add(job)
	}
	w.committing.Add(1)
	defer w.committing.Add(-1)
	// INVARIANT(batch-commits-with-acks): What was made of a batch's jobs is one command with their acks.
	request := &commands.CommitRequest{Meta: effects.Meta, Mutations: slices.Concat(acks.mutations, effects.Mutations)}
	_, err := conn.Call(w.settling, b.Conn, commands.OpCommit, request, options)
	switch problem := commands.AsProblem(err); {
	case err == nil:
		for _, job := range jobs {
			if job.acked = true; job == &job.run.jobs[len(job.run.jobs)-1] {
				job.run.close(len(job.run.jobs), false)
			}
		}
	case !conn.IsRefusal(err) || errors.Is(err, commands.RecoveryRequired):
		return b.lose(jobs, "", err)
	case problem.Mutation == nil:
	case int(*problem.Mutation) < acks.Len():
		return b.lose(jobs, acks.mutations[*problem.Mutation].Ack.Token, err)
	default:
		*problem.Mutation -= uint32(acks.Len())
	}
	return err
}

// lose gives up the jobs of a token, or of all.
func (b *Batch) lose(jobs []*Job, token string, err error) error {
	b.partition.worker.settleFailed(b.runs[0], err)
	for _, job := range jobs {
		if token == "" || job.token == token {
			b.abandon(job.run, false)
		}
	}
	return errAckFailed
}

// Acks gathers the acks of a group's jobs, in one mutation for each token. The zero value is ready.
type Acks struct {
	mutations []*commands.Mutation
	byToken   map[string]*commands.Ack
	last      *commands.Ack
}

// Add adds a job's ack.
func (a *Acks) Add(job *Job) {
	if a.last.GetToken() != job.token {
		a.last = a.byToken[job.token]
	}
	if a.last != nil {
		a.last.Sequences = append(a.last.Sequences, job.Event.Sequence)
		return
	}
	if a.byToken == nil {
		a.byToken = map[string]*commands.Ack{}
	}
	m := job.ack()
	a.mutations, a.byToken[job.token], a.last = append(a.mutations, m), m.Ack, m.Ack
}

// Len is the number of mutations.
func (a *Acks) Len() int { return len(a.mutations) }
