package leasequeue_test

import (
	"fmt"
	"testing"

	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/internal/store"
)

// crowds fill a table with n rows that a receive must leave, and return their counts.
var crowds = map[string]func(f *fixture, n int) leasequeue.Counts{
	"none": func(*fixture, int) leasequeue.Counts { return leasequeue.Counts{} },
	"scheduled": func(f *fixture, n int) leasequeue.Counts {
		for i := range int64(n) {
			f.add("", f.now+3600*second+i*second/1000, 0)
		}
		return leasequeue.Counts{leasequeue.Scheduled: uint64(n)}
	},
	"blocked": func(f *fixture, n int) leasequeue.Counts {
		for range n {
			f.add("stuck", f.now, 0)
		}
		head := f.receive(policy, 1)[0]
		check(f.t, f.table().Nack(head.Id, head.Claim, leasequeue.Failure{Final: true}, policy))
		return leasequeue.Counts{leasequeue.Ready: uint64(n - 1), leasequeue.Dead: 1}
	},
	"lower": func(f *fixture, n int) leasequeue.Counts {
		for range n {
			check(f.t, f.table().Add(&leasequeue.Row{Id: f.serial(), Due: f.now, Priority: -1}))
		}
		return leasequeue.Counts{leasequeue.Ready: uint64(n)}
	},
	"lapsed": func(f *fixture, n int) leasequeue.Counts {
		for range n / 1000 {
			for range 1000 {
				f.add("", f.now, 0)
			}
			f.receive(leasequeue.Policy{Lease: second, MaxAttempts: 1}, 1000)
		}
		f.now += second
		return leasequeue.Counts{leasequeue.Dead: uint64(n)}
	},
	"expired": func(f *fixture, n int) leasequeue.Counts {
		for i := range n {
			f.add([]string{"", "stuck"}[i%2], f.now, f.now+1)
		}
		for f.now++; f.nextDue() <= f.now; {
			f.receive(policy, 1)
		}
		return leasequeue.Counts{leasequeue.Dead: uint64(n)}
	},
}

func (f *fixture) work(key string) {
	f.now += 1000
	id := f.add(key, f.now, 0)
	f.flush()
	taken := f.receive(policy, 1)
	if len(taken) != 1 || taken[0].Id != id {
		f.t.Fatalf("received %v, want row %d", taken, id)
	}
	f.flush()
	check(f.t, f.table().Ack(id, taken[0].Claim))
	f.flush()
}

func TestCostIgnoresWaitingRows(t *testing.T) {
	for name, fill := range crowds {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			want := fill(f, 20_000)
			f.flush()
			f.touched = 0
			if f.work("k"); f.touched > 30 {
				t.Errorf("a job touched %d keys", f.touched)
			}
			f.touched = 0
			if got := f.count(); got != want || f.touched > 30 {
				t.Errorf("counted %v from %d keys, want %v", got, f.touched, want)
			}
			f.touched = 0
			if next := f.nextDue(); next <= f.now && name != "lower" || f.touched > 10 {
				t.Errorf("next due at %d from %d keys; now is %d", next, f.touched, f.now)
			}
		})
	}
}

func TestRowsThatAreDatedBackPassARunOnce(t *testing.T) {
	f := newFixture(t)
	for range 100 {
		f.now++
		f.add("k", f.now, 0)
	}
	f.receive(policy, 100)
	for _, want := range []int{101, 1, 1} {
		table := f.table()
		if check(t, table.Add(&leasequeue.Row{Id: f.serial(), Key: "k", Due: f.now - second})); table.Work != want {
			t.Fatalf("worked on %d rows, want %d", table.Work, want)
		}
	}
}

func TestReceiveKeepsToItsBudget(t *testing.T) {
	f := newFixture(t)
	for range 2*budget + 500 {
		f.add("", f.now, f.now+1)
	}
	f.now++
	live := f.add("", f.now, 0)
	for round, want := range []int{budget, budget, 501} {
		if f.nextDue() > f.now {
			t.Fatalf("round %d: nothing is said to be due", round)
		}
		table := f.table()
		taken, err := table.Receive(leasequeue.Request{Policy: policy, Claim: 1, Max: 1})
		check(t, err)
		if got := taken.Len() == 1 && taken.Rows[0].Id == live; table.Work != want || got != (round == 2) {
			t.Fatalf("round %d: took %v with work %d, want work %d", round, taken, table.Work, want)
		}
	}
}

func TestReceiveKeepsToItsBytes(t *testing.T) {
	f := newFixture(t)
	for _, size := range []uint32{500, 60, 40, 1} {
		check(t, f.table().Add(&leasequeue.Row{Id: f.serial(), Due: f.now, Size: size}))
	}
	for _, want := range []int{1, 2, 1} {
		taken, err := f.table().Receive(leasequeue.Request{Policy: policy, Claim: f.serial(), Max: 10, MaxBytes: 100})
		if taken.Len() != want || err != nil {
			t.Fatalf("took %v, %v, want %d rows", taken, err, want)
		}
	}
}

// BenchmarkJob adds, receives and acks one row, beside a million stored ones that must wait.
func BenchmarkJob(b *testing.B) {
	for _, crowd := range []string{"none", "scheduled", "blocked", "lower", "lapsed", "expired"} {
		b.Run(crowd, func(b *testing.B) {
			s := openStore(b)
			f := begin(b, s)
			defer func() { f.Abort() }()
			publish := func() {
				f.flush()
				f.Keep()
				f.Publish(store.AppliedState{})
			}
			crowds[crowd](f, 1_000_000)
			publish()
			check(b, s.Checkpoint())
			f.Txn = begin(b, s).Txn
			for _, key := range []string{"", "k"} {
				b.Run(fmt.Sprintf("key=%s", key), func(b *testing.B) {
					b.ReportAllocs()
					for i := 1; b.Loop(); i++ {
						if f.work(key); i%64 == 0 {
							publish()
							f.Txn = begin(b, s).Txn
						}
					}
				})
			}
		})
	}
}
