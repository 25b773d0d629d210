package store_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

const eventBytes, receiptBytes = 350, 80

// appender writes as the state machine does for an append of one event.
type appender struct {
	store        *store.Store
	streams      int
	random       *rand.Rand
	event        [eventBytes]byte
	name, value  []byte
	longestBegin time.Duration
}

func newAppender(b *testing.B, streams int) *appender {
	a := &appender{store: open(b, newPath(b), store.Options{}), streams: streams, random: rand.New(rand.NewPCG(1, 2))}
	a.value = make([]byte, 24)
	return a
}

var (
	setKey, partitionKey = []byte("s/default/orders"), []byte("p/default")
	grantKey, settingKey = []byte("g/admin"), []byte("r/default/orders")
)

func (a *appender) stream() []byte {
	a.name = binary.BigEndian.AppendUint64(append(a.name[:0], "h/default/orders/order-"...), uint64(a.random.IntN(a.streams)))
	return a.name
}

func (a *appender) run(appends, perTxn int) {
	for appends > 0 {
		start := time.Now()
		tx := must(a.store.Begin())
		a.longestBegin = max(a.longestBegin, time.Since(start))
		for range min(perTxn, appends) {
			a.appendOne(tx)
			appends--
		}
		tx.Publish(store.AppliedState{})
	}
}

func (a *appender) appendOne(tx *store.Txn) {
	must(tx.Get(grantKey))
	must(tx.Get(settingKey))
	for i := 0; i < 96; i += 8 { // About a quarter of an event does not compress.
		binary.BigEndian.PutUint64(a.event[i:], a.random.Uint64())
	}
	event := tx.Append(a.event[:])
	for _, record := range [...]uint64{event, tx.Append(a.event[:receiptBytes])} {
		hash := a.random.Uint64()
		if found, err := tx.Find(hash, nil); err != nil || len(found) > 0 {
			panic(fmt.Sprint("a fresh hash: ", found, err))
		}
		tx.Index(hash, record)
	}
	for _, key := range [...][]byte{a.stream(), setKey, partitionKey} {
		length := uint64(1)
		if head := must(tx.Get(key)); head != nil {
			length += binary.BigEndian.Uint64(head)
		}
		binary.BigEndian.PutUint64(a.value, length)
		tx.Put(key, a.value)
		tx.Extend(key, length, event)
	}
	tx.Keep()
}

// measureCPU reports the whole process's time, checkpoints and garbage collection included.
func measureCPU(b *testing.B, work func()) {
	used := func() int64 {
		var usage syscall.Rusage
		ok(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	b.ReportAllocs()
	b.ResetTimer()
	before := used()
	work()
	b.ReportMetric(float64(used()-before)/float64(b.N), "cpu-ns/op")
}

func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ streams, perTxn int }{{10_000, 100}, {10_000, 1}, {1_000_000, 100}} {
		b.Run(fmt.Sprintf("streams=%d/txn=%d", c.streams, c.perTxn), func(b *testing.B) {
			a := newAppender(b, c.streams)
			measureCPU(b, func() {
				a.run(b.N, c.perTxn)
				ok(b, a.store.Checkpoint())
			})
			b.ReportMetric(float64(a.store.Stats().FileBytes)/float64(b.N)-eventBytes-receiptBytes, "overhead-B/op")
			b.ReportMetric(float64(a.store.Stats().WrittenBytes)/float64(b.N), "written-B/op")
			b.ReportMetric(float64(a.longestBegin.Milliseconds()), "stall-ms")
		})
	}
}

// BenchmarkQueue enqueues one job and takes another from the front of a stored backlog.
func BenchmarkQueue(b *testing.B) {
	for _, backlog := range []uint64{100, 500_000} {
		b.Run(fmt.Sprintf("backlog=%d", backlog), func(b *testing.B) {
			s := open(b, newPath(b), store.Options{})
			key, body, next := []byte("q/default/emails/01234567"), make([]byte, 256), uint64(0)
			run := func(jobs uint64) {
				for end := next + jobs; next < end; {
					tx := must(s.Begin())
					for stop := min(end, next+100); next < stop; next++ {
						binary.BigEndian.PutUint64(key[17:], next)
						if tx.Put(key, body); next >= backlog {
							var front []byte
							ok(b, tx.Scan(key[:17], nil, func(key, _ []byte) bool { front = key; return false }))
							tx.Delete(front)
						}
					}
					tx.Keep()
					tx.Publish(store.AppliedState{})
				}
				ok(b, s.Checkpoint())
			}
			run(backlog)
			measureCPU(b, func() { run(uint64(b.N)) })
		})
	}
}

// BenchmarkExpiring looks up and puts a value under a deadline, at 50,000 for each second of its clock.
func BenchmarkExpiring(b *testing.B) {
	for name, lifetime := range map[string]func(*rand.Rand) uint64{
		"three-lifetimes": func(r *rand.Rand) uint64 { return []uint64{10, 3600, 86400}[r.IntN(3)] },
		"any-lifetime":    func(r *rand.Rand) uint64 { return 1 + r.Uint64N(86400) },
	} {
		b.Run(name, func(b *testing.B) {
			s, random, value := open(b, newPath(b), store.Options{}), rand.New(rand.NewPCG(1, 2)), make([]byte, receiptBytes)
			var key []byte
			measureCPU(b, func() {
				for n := uint64(0); n < uint64(b.N); {
					tx, now := must(s.Begin()), n/50_000
					if n%50_000 == 0 {
						must(tx.First([]byte("x"), []byte("y")))
						tx.DeleteRange([]byte("x"), binary.BigEndian.AppendUint64([]byte("x"), now))
					}
					for end := n + 100; n < end; n++ {
						key = binary.BigEndian.AppendUint64(append(key[:0], 'x'), now+lifetime(random))
						key = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, random.Uint64()), random.Uint64())
						must(tx.Get(key))
						tx.Put(key, value)
						tx.Keep()
					}
					tx.Publish(store.AppliedState{})
				}
				ok(b, s.Checkpoint())
			})
			b.ReportMetric(float64(s.Stats().WrittenBytes)/float64(b.N), "written-B/op")
		})
	}
}

func BenchmarkRead(b *testing.B) {
	const events = 2_000_000
	a := newAppender(b, events/20)
	a.run(events, 100)
	ok(b, a.store.Checkpoint())
	var records []uint64
	readList := func(name []byte, from uint64, limit int) {
		v := must(a.store.View())
		defer v.Close()
		records = records[:0]
		ok(b, v.List(name, from, false, func(_, record uint64) bool {
			records = append(records, record)
			return len(records) < limit
		}))
		ok(b, v.Fetch(records, func(int, []byte) bool { return true }))
	}
	b.Run("stream-of-20", func(b *testing.B) {
		measureCPU(b, func() {
			for range b.N {
				readList(a.stream(), 1, 100)
			}
		})
	})
	b.Run("catch-up", func(b *testing.B) {
		measureCPU(b, func() {
			for read := 0; read < b.N; read += 1000 {
				readList(partitionKey, uint64(read%events+1), 1000)
			}
		})
	})
	stream := must(os.Create(newPath(b)))
	defer func() { ok(b, stream.Close()) }()
	must(snapshot.Write(stream, view(b, a.store)))
	b.Run("snapshot-write", func(b *testing.B) {
		b.SetBytes(events * (eventBytes + receiptBytes))
		measureCPU(b, func() {
			for range b.N {
				must(snapshot.Write(io.Discard, view(b, a.store)))
			}
		})
	})
	b.Run("snapshot-restore", func(b *testing.B) {
		b.SetBytes(events * (eventBytes + receiptBytes))
		measureCPU(b, func() {
			for range b.N {
				must(stream.Seek(0, io.SeekStart))
				must(snapshot.Restore(stream, newPath(b)))
			}
		})
	})
}
