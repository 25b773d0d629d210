package api

import (
	"fmt"
	"sync"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/raftnode"
)

// standbys has, for each queue, one receive that is waiting for a job. An enqueue that passes through
// this node takes it along into its own log entry, which saves the job a round of the log.
type standbys struct {
	mu      sync.Mutex
	byQueue map[source]*standby
}

type standby struct {
	request *Request
	// answered gets the log's answer, if the receive was taken along.
	answered chan logAnswer
}

type logAnswer struct {
	raftnode.Result
	err error
}

// offer returns nil if another receive stands by. The request must be left alone until it is withdrawn.
func (s *standbys) offer(from source, r *Request) *standby {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byQueue[from] != nil {
		return nil
	}
	if s.byQueue == nil {
		s.byQueue = map[source]*standby{}
	}
	waiting := &standby{r, make(chan logAnswer, 1)}
	s.byQueue[from] = waiting
	return waiting
}

// withdraw reports whether the receive was still standing by. If not, it has been taken along.
func (s *standbys) withdraw(from source, waiting *standby) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byQueue[from] != waiting {
		return false
	}
	delete(s.byQueue, from)
	return true
}

// take returns a receive of a queue in a partition, or else in all, or nil.
func (s *standbys) take(from source) *standby {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byQueue[from] == nil {
		from.partition = allPartitions
	}
	waiting := s.byQueue[from]
	delete(s.byQueue, from)
	return waiting
}

// riders takes the receives that wait for what a commit enqueues.
func (r *Request) riders() (riders []raftnode.Rider) {
	commit, _ := r.call.Request.(*commands.CommitRequest)
	last := ""
	for _, mutation := range commit.GetMutations() {
		job := mutation.Enqueue
		if job == nil || job.Queue == last || job.Due != nil || job.Delay.AsDuration() > 0 {
			continue
		}
		last = job.Queue
		waiting := r.service.standbys.take(source{commands.OpReceiveQueue.Operation, commit.Meta.Tenant, commit.Meta.Database, commit.Meta.Partition, job.Queue})
		if waiting == nil {
			continue
		}
		answer := func(result raftnode.Result, err error) { waiting.answered <- logAnswer{result, err} }
		if command, err := waiting.request.command(); err != nil {
			answer(raftnode.Result{}, fmt.Errorf("%w: %w", raftnode.ErrUnavailable, err))
		} else {
			riders = append(riders, raftnode.Rider{Data: command.Data, Done: answer})
		}
	}
	return riders
}
