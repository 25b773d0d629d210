package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// limits has greedy workers take jobs of several priorities from all partitions of a queue. By the cluster's
// own time no limit may be passed, and no job may go out while a more urgent one waits in its partition.
type limits struct {
	Session
	jobs  []rankedJob // By ID. Only the producer touches them until the check.
	acked atomic.Int64

	mu     sync.Mutex
	leases []*jobLease
}

type rankedJob struct {
	partition string
	priority  int32
	position  uint64
}

// A jobLease is one delivery.
type jobLease struct {
	job             int
	partition       string
	attempt         uint32
	position, acked uint64 // The second is zero if it was left to lapse.
	at              time.Time
}

// A quota is the limits of the queue, or of one partition. A rate's period is one lease.
type quota struct{ rate, leased int }

var (
	queueQuota, partitionQuota = quota{rate: 8, leased: 4}, quota{rate: 5, leased: 3}
	limitedPartitions          = []string{"a", "b", "c"}
)

func (q quota) rateLimit() *commands.RateLimit {
	return &commands.RateLimit{Count: uint32(q.rate), Per: durationpb.New(lease)}
}

func (w *limits) Start(ctx context.Context) ([]Actor, error) {
	_, err := Settle(ctx, w.Session, commands.OpPutResource, &commands.PutResourceRequest{Meta: w.command(), Kind: "queue", Name: jobs, Settings: &commands.Settings{
		Retry: &commands.Retry{MaxAttempts: new(uint32(0))},
		Limits: &commands.Limits{
			RateLimit: queueQuota.rateLimit(), MaxLeased: new(uint32(queueQuota.leased)),
			PartitionRateLimit: partitionQuota.rateLimit(), PartitionMaxLeased: new(uint32(partitionQuota.leased)),
		},
	}})
	worker := func(ctx context.Context, rng *rand.Rand) error {
		return w.work(ctx, func() bool { return rng.IntN(8) > 0 })
	}
	return []Actor{w.produce, worker, worker, worker}, err
}

func (w *limits) produce(ctx context.Context, rng *rand.Rand) error {
	first, partition := len(w.jobs), limitedPartitions[rng.IntN(len(limitedPartitions))]
	if first-int(w.acked.Load()) >= 2*queueQuota.rate {
		return nil
	}
	var mutations []*commands.Mutation
	for id := first; id < first+partitionQuota.rate+1; id++ {
		mutations = append(mutations, &commands.Mutation{Enqueue: &commands.Enqueue{Queue: jobs, Id: strconv.Itoa(id), Data: encode(id), Priority: rng.Int32N(3) - 1}})
	}
	receipt, err := w.in(partition).Commit(ctx, mutations...)
	for _, m := range mutations {
		w.jobs = append(w.jobs, rankedJob{partition, m.Enqueue.Priority, receipt.GetStamp().GetPosition()})
	}
	return err
}

func (w *limits) work(ctx context.Context, finishes func() bool) error {
	reply, err := Settle(ctx, w.Session, commands.OpReceiveQueue, &commands.ReceiveRequest{Meta: w.command(), Queue: jobs,
		Claiming: &commands.Claiming{Max: 20, AllPartitions: true, Lease: durationpb.New(lease), Wait: durationpb.New(lease / 5)}})
	if err != nil {
		return err
	}
	var leases []*jobLease
	for _, d := range reply.Deliveries {
		l := &jobLease{partition: d.Partition, attempt: d.Attempt, position: reply.Stamp.Position, at: reply.Stamp.Time.AsTime()}
		if l.job, err = strconv.Atoi(d.Id); err != nil {
			return err
		}
		if leases = append(leases, l); !finishes() {
			continue
		}
		switch receipt, err := w.in(d.Partition).Commit(ctx, &commands.Mutation{Ack: &commands.Ack{Token: d.Token}}); {
		case err == nil:
			l.acked = receipt.Stamp.Position
			w.acked.Add(1)
		case !errors.Is(err, commands.StaleLease):
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leases = append(w.leases, leases...)
	return nil
}

func (w *limits) Check(ctx context.Context) error {
	for int(w.acked.Load()) < len(w.jobs) {
		if err := w.work(ctx, func() bool { return true }); err != nil {
			return fmt.Errorf("with %d of %d jobs finished: %w", w.acked.Load(), len(w.jobs), err)
		}
	}
	slices.SortStableFunc(w.leases, func(a, b *jobLease) int { return cmp.Compare(a.position, b.position) })
	err := errors.Join(queueQuota.check("the queue", w.leases), checkPriorities(w.jobs, w.leases))
	for _, partition := range limitedPartitions {
		within := slices.DeleteFunc(slices.Clone(w.leases), func(l *jobLease) bool { return l.partition != partition })
		err = errors.Join(err, partitionQuota.check("partition "+partition, within))
	}
	return err
}

// check takes leases in the order in which they were given.
func (q quota) check(scope string, leases []*jobLease) error {
	for i, l := range leases {
		var used quota
		for _, earlier := range slices.Backward(leases[:i+1]) {
			if l.at.Sub(earlier.at) >= lease {
				break
			}
			if used.rate++; earlier.acked == 0 || earlier.acked > l.position {
				used.leased++
			}
		}
		if used.rate > q.rate || used.leased > q.leased {
			return fmt.Errorf("a limit was passed: at position %d, %s had %+v of %+v", l.position, scope, used, q)
		}
	}
	return nil
}

// checkPriorities goes by first attempts: until then, a job has certainly been ready since its enqueue.
func checkPriorities(jobs []rankedJob, leases []*jobLease) error {
	firsts := slices.DeleteFunc(slices.Clone(leases), func(l *jobLease) bool { return l.attempt > 1 })
	for i, l := range firsts {
		for _, later := range firsts[i+1:] {
			if waiting := jobs[later.job]; waiting.partition == l.partition && waiting.priority > jobs[l.job].priority && waiting.position < l.position {
				return fmt.Errorf("job %d went out at position %d, while job %d of higher priority was ready", l.job, l.position, later.job)
			}
		}
	}
	return nil
}
