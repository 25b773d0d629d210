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

// A settlement is an ack, a nack or an extend on its way to the cluster. One without a mutation
// only waits for those before it.
type settlement struct {
	run      *run
	mutation *commands.Mutation
	done     chan<- error
}

// settle queues a mutation. A poller commits them in order, as many at once as are waiting.
func (p *partitionPoller) settle(r *run, mutation *commands.Mutation, done chan<- error) {
	r.refs.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.backlog = append(p.backlog, settlement{r, mutation, done}); !p.flushing {
		p.flushing = true
		go p.flush()
	}
}

// await is settle, and waits for the outcome.
func (p *partitionPoller) await(r *run, mutation *commands.Mutation) error {
	done := make(chan error, 1)
	p.settle(r, mutation, done)
	return <-done
}

func (p *partitionPoller) flush() {
	runtime.Gosched() // The handlers of the same receive are about to finish too.
	for {
		p.mu.Lock()
		n := min(len(p.backlog), commands.MaxMutations)
		batch := p.backlog[:n:n]
		p.backlog, p.flushing = p.backlog[n:], n > 0
		p.mu.Unlock()
		if n == 0 {
			return
		}
		if _, err := p.commit(batch); conn.IsRefusal(err) {
			p.commitByRun(batch)
		} else {
			complete(batch, err)
		}
		clear(batch)
	}
}

// commit also returns the index of the settlement that was refused, if the refusal names one.
func (p *partitionPoller) commit(batch []settlement) (refusedAt int, err error) {
	mutations := make([]*commands.Mutation, 0, len(batch))
	for _, s := range batch {
		if s.mutation != nil {
			mutations = append(mutations, s.mutation)
		}
	}
	if len(mutations) > 0 {
		_, err = p.conn.Commit(p.worker.settling, "", mutations...)
	}
	if problem := commands.AsProblem(err); problem != nil && problem.Mutation != nil {
		return slices.IndexFunc(batch, func(s settlement) bool { return s.mutation == mutations[*problem.Mutation] }), err
	}
	return -1, err
}

// INVARIANT(stale-token-spares-batch): One stale token undoes its whole commit, so the others are
// sent again without it.
func (p *partitionPoller) commitByRun(batch []settlement) {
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
func (p *partitionPoller) commitRun(rest []settlement) {
	for refusals := 0; len(rest) > 0; refusals++ {
		refusedAt, err := p.commit(rest)
		if refusedAt < 0 || refusals == maxRefusals {
			complete(rest, err)
			return
		}
		if refusedAt > 0 {
			p.commitRun(rest[:refusedAt])
			refusals = 0
		}
		if refused := rest[refusedAt]; refused.mutation.Nack != nil {
			refused.run.releaseAfter(refused.mutation.Nack.Token)
		}
		complete(rest[refusedAt:refusedAt+1], err)
		rest = rest[refusedAt+1:]
	}
}

func complete(batch []settlement, err error) {
	for i, s := range batch {
		if s.done != nil {
			s.done <- err
		} else if err != nil {
			s.run.cancelHandler()
			if i == 0 || batch[i-1].done != nil {
				s.run.poller.worker.settleFailed(s.run, err)
			}
		}
		s.run.unref()
	}
}
