package raftnode

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
)

// echo stores nothing, so that a benchmark shows the cost of replication alone.
type echo struct{}

func (echo) Apply(_ *store.Txn, entry logentry.Entry) ([][]byte, error) {
	return make([][]byte, len(entry.Commands)), nil
}
func (echo) Published() {}
func (echo) Replaced()  {}

func benchCluster(b *testing.B) *cluster {
	c := plan(b, 3, func(c *Config) { c.LogBytes, c.Logger = 0, slog.New(slog.DiscardHandler) })
	for _, m := range c.nodes {
		check(b, m.openWith(echo{}))
	}
	for _, m := range c.nodes {
		eventually(b, "all are ready", m.Ready)
	}
	return c
}

// share spreads b.N calls over the callers, and reports the processor time of all three nodes.
func share(b *testing.B, callers int, call func() error) {
	cpu := func() int64 {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	var calls atomic.Int64
	var running sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	before := cpu()
	for range callers {
		running.Go(func() {
			for calls.Add(1) <= int64(b.N) {
				if err := call(); err != nil {
					b.Error(err)
				}
			}
		})
	}
	running.Wait()
	b.ReportMetric(float64(cpu()-before)/float64(b.N), "cpu-ns/op")
}

func BenchmarkCluster(b *testing.B) {
	c, command := benchCluster(b), make([]byte, 400)
	for _, callers := range []int{1, 64, 512} {
		for _, role := range []string{"leader", "follower"} {
			at := func() *member {
				leader, follower, _ := c.roles()
				return map[string]*member{"leader": leader, "follower": follower}[role]
			}
			b.Run(fmt.Sprintf("propose/%s/%d", role, callers), func(b *testing.B) {
				m := at()
				share(b, callers, func() error {
					_, err := m.Propose(b.Context(), Command{Data: command})
					return err
				})
			})
			b.Run(fmt.Sprintf("read/%s/%d", role, callers), func(b *testing.B) {
				m := at()
				share(b, callers, func() error {
					_, err := m.ReadBarrier(b.Context())
					return err
				})
			})
		}
	}
}
