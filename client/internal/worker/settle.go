package worker

import (
	"runtime"
	"slices"
	"sync"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// maxRefusals is how many of a run's tokens may be refused in a row before the rest are given up.
const maxRefusals = 8

// A partition handles and settles a worker's jobs of one partition, while it has any.
type partition struct {
	worker  *worker
	name    string
	conn    *conn.Conn
	handler Handler
	// The worker's lock guards these.
	claims, batches int

	mu       sync.Mutex
	backlog  []settlement
	flushing bool
}

// A settlement is a nack or an extend on its way to the cluster, or with no mutation the ack of its job.
// With neither, it only waits for those before it.
type settlement struct {
	run      *run
	job      *Job
	mutation *commands.Mutation
	done     chan<- error
}

// settle queues a settlement. They are committed in order, as many at once as are waiting.
func (p *partition) settle(s settlement) {
	s.run.refs.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.backlog = append(p.backlog, s); !p.flushing {
		p.flushing = true
		go p.flush()
	}
}

// await settles, and waits for the outcome.
func (p *partition) await(r *run, mutation *commands.Mutation) error {
	done := make(chan error, 1)
	p.settle(settlement{run: r, mutation: mutation, done: done})
	return <-done
}

func (p *partition) flush() {
	runtime.Gosched() // The handlers of the same receive are about to finish too.
	var waiting []settlement
	for {
		p.mu.Lock()
		waiting, p.backlog, p.flushing = p.backlog, waiting[:0], len(p.backlog) > 0
		p.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		for rest := waiting; len(rest) > 0; {
			n, _, err := p.commit(rest)
			if conn.IsRefusal(err) {
				p.commitByRun(rest[:n])
			} else {
				p.complete(rest[:n], err)
			}
			rest = rest[n:]
		}
		clear(waiting)
	}
}

// commit sends the first n settlements, which are all that fit. It also returns the index of the one
// that was refused, or -1 if no refusal names one.
func (p *partition) commit(batch []settlement) (n, refusedAt int, err error) {
	var mutations []*commands.Mutation
	var origins []int
	// The acks of a group's batch become one mutation, though none moves ahead of a nack or an extend.
	acks := map[string]*commands.Ack{}
	var last *commands.Ack
	for ; n < len(batch) && len(mutations) < commands.MaxMutations; n++ {
		s := batch[n]
		switch {
		case s.mutation != nil:
			clear(acks)
			last = nil
		case s.job == nil:
			continue
		case s.job.Event == nil:
			s.mutation = s.job.ack()
		default:
			if last.GetToken() != s.job.token {
				last = acks[s.job.token]
			}
			if last != nil {
				last.Sequences = append(last.Sequences, s.job.Event.Sequence)
				continue
			}
			s.mutation = s.job.ack()
			acks[s.job.token] = s.mutation.Ack
		}
		mutations, origins = append(mutations, s.mutation), append(origins, n)
	}
	for i, m := range mutations {
		if named := m.Ack.GetSequences(); len(named) > 1 && len(named) == int(batch[origins[i]].job.batchSize) {
			m.Ack.Sequences = nil
		} else {
			slices.Sort(named) // In order, they are quicker to find.
		}
	}
	if len(mutations) > 0 {
		_, err = p.conn.Commit(p.worker.settling, "", mutations...)
	}
	if problem := commands.AsProblem(err); problem != nil && problem.Mutation != nil {
		return n, origins[*problem.Mutation], err
	}
	return n, -1, err
}

// INVARIANT(stale-token-spares-batch): One stale token undoes its whole commit, so the others are
// sent again without it.
func (p *partition) commitByRun(batch []settlement) {
	byRun := map[*run][]settlement{}
	for _, s := range batch {
		byRun[s.run] = append(byRun[s.run], s)
	}
	var commits sync.WaitGroup
	for _, settlements := range byRun {
		commits.Go(func() { p.commitRun(settlements) })
	}
	commits.Wait()
}

// commitRun steps over tokens that are refused, as those of cancelled messages are.
func (p *partition) commitRun(rest []settlement) {
	for refusals := 0; len(rest) > 0; refusals++ {
		n, refusedAt, err := p.commit(rest)
		if refusedAt < 0 || refusals == maxRefusals {
			p.complete(rest[:n], err)
			rest = rest[n:]
			continue
		}
		if refusedAt > 0 {
			p.commitRun(rest[:refusedAt])
			refusals = 0
		}
		if refused := rest[refusedAt]; refused.mutation.GetNack() != nil {
			refused.run.releaseAfter(refused.job)
		}
		p.complete(rest[refusedAt:refusedAt+1], err)
		rest = rest[refusedAt+1:]
	}
}

func (p *partition) complete(batch []settlement, err error) {
	finished := make([]*run, 0, len(batch))
	for i, s := range batch {
		if s.done != nil {
			s.done <- err
		} else if err != nil {
			s.run.cancelHandler()
			if i == 0 || batch[i-1].done != nil {
				p.worker.settleFailed(s.run, err)
			}
		}
		if s.run.refs.Add(-1) == 0 {
			finished = append(finished, s.run)
		}
	}
	p.worker.finishRuns(finished...)
}
