package client

import (
	"runtime"
	"slices"
	"sync"

	"github.com/keyload/keyload/commands"
)

// maxRefusals is how many of a run's tokens may be refused in a row before the rest are given up.
const maxRefusals = 8

// A settlement is an ack, a nack or an extend on its way to the cluster. One without a mutation
// only marks a place in the line.
type settlement struct {
	run      *run
	mutation *commands.Mutation
	done     chan<- error
}

// settle queues a mutation. A lane commits them in order, as many at once as are waiting.
func (l *lane) settle(r *run, mutation *commands.Mutation, done chan<- error) {
	r.users.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.backlog = append(l.backlog, settlement{r, mutation, done}); !l.flushing {
		l.flushing = true
		go l.flush()
	}
}

// await is settle, and waits for the outcome.
func (l *lane) await(r *run, mutation *commands.Mutation) error {
	done := make(chan error, 1)
	l.settle(r, mutation, done)
	return <-done
}

func (l *lane) flush() {
	runtime.Gosched() // The handlers of the same receive are about to finish too.
	for {
		l.mu.Lock()
		n := min(len(l.backlog), commands.MaxMutations)
		batch := l.backlog[:n:n]
		l.backlog, l.flushing = l.backlog[n:], n > 0
		l.mu.Unlock()
		if n == 0 {
			return
		}
		if _, err := l.commit(batch); isRefusal(err) {
			l.commitApart(batch)
		} else {
			conclude(batch, err)
		}
		clear(batch)
	}
}

// commit also returns the index of the settlement that was refused, if the refusal names one.
func (l *lane) commit(batch []settlement) (culprit int, err error) {
	mutations := make([]*commands.Mutation, 0, len(batch))
	for _, s := range batch {
		if s.mutation != nil {
			mutations = append(mutations, s.mutation)
		}
	}
	if len(mutations) > 0 {
		_, err = l.client.commit(l.worker.settling, "", mutations...)
	}
	if problem := commands.AsProblem(err); problem != nil && problem.Mutation != nil {
		return slices.IndexFunc(batch, func(s settlement) bool { return s.mutation == mutations[*problem.Mutation] }), err
	}
	return -1, err
}

// INVARIANT(stale-token-spares-batch): One stale token undoes its whole commit, so the others are
// sent again without it.
func (l *lane) commitApart(batch []settlement) {
	byRun := map[*run][]settlement{}
	for _, s := range batch {
		byRun[s.run] = append(byRun[s.run], s)
	}
	var commits sync.WaitGroup
	for _, settlements := range byRun {
		commits.Go(func() { l.commitRun(settlements) })
	}
	commits.Wait()
}

// commitRun steps over tokens that are refused, as those of cancelled messages are.
func (l *lane) commitRun(rest []settlement) {
	for refusals := 0; len(rest) > 0; refusals++ {
		culprit, err := l.commit(rest)
		if culprit < 0 || refusals == maxRefusals {
			conclude(rest, err)
			return
		}
		if culprit > 0 {
			l.commitRun(rest[:culprit])
			refusals = 0
		}
		if refused := rest[culprit]; refused.mutation.Nack != nil {
			refused.run.releaseAfter(refused.mutation.Nack.Token)
		}
		conclude(rest[culprit:culprit+1], err)
		rest = rest[culprit+1:]
	}
}

func conclude(batch []settlement, err error) {
	for i, s := range batch {
		if s.done != nil {
			s.done <- err
		} else if err != nil {
			s.run.lose()
			if i == 0 || batch[i-1].done != nil {
				s.run.lane.worker.unconfirmed(s.run, err)
			}
		}
		s.run.leave()
	}
}
