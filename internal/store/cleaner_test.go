package store_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store"
)

const smallSegments = 64 << 10

// secrets writes what forget then replaces in every way. Much that lasts lies between.
func secrets(b both) {
	for i := range 200 {
		b.append(strings.Repeat("lasting ", 500))
		b.append("secret record")
		b.put(fmt.Sprintf("%03d lasting", i), strings.Repeat("lasting ", 100+i))
		b.put(fmt.Sprintf("%03d secret key", i), "")
		b.put(fmt.Sprintf("%03d document", i), strings.Repeat("secret", i))
		b.put(fmt.Sprintf("range secret %03d", i), strings.Repeat("secret", i))
		b.extend("secret list", 1)
	}
}

func forget(b both) {
	for i := range 200 {
		if n := uint64(2*i + 2); i%2 == 0 {
			b.rewrite(n, "erased")
		} else {
			b.remove(n)
		}
		b.delete(fmt.Sprintf("%03d secret key", i))
		b.put(fmt.Sprintf("%03d document", i), "replaced")
	}
	b.deleteRange("range", "rangf")
	b.dropList("secret list")
}

func withSecrets(t *testing.T, o store.Options) (path string, s *store.Store, m *model) {
	path, m, o.SegmentBytes = newPath(t), new(newModel()), smallSegments
	s = open(t, path, o)
	write(s, m, secrets)
	ok(t, s.Checkpoint())
	return path, s, m
}

func TestCompactLeavesNoOldByteAndWaitsForViews(t *testing.T) {
	path, s, m := withSecrets(t, store.Options{})
	v, then := must(s.View()), m.clone()
	write(s, m, forget)
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantError(t, s.Compact(impatient), context.DeadlineExceeded)
	then.check(t, v)
	v.Close()

	ok(t, s.Compact(t.Context()))
	ok(t, same("secrets", onDisk(path, "secret"), 0, nil))
	m.check(t, view(t, crashed(t, path)))
}

func TestDeadBytesLeaveByThemselves(t *testing.T) {
	o := store.Options{SweepAfter: 50 * time.Millisecond, IdleCheckpoint: time.Hour}
	path, s, m := withSecrets(t, o)
	write(s, m, forget)
	eventually(t, "the secrets leave, though writes never pause", func() bool {
		write(s, m, func(b both) { b.put("busy", "") })
		return onDisk(path, "secret") == 0
	})
	m.check(t, view(t, s))
	ok(t, s.Checkpoint())
	m.check(t, view(t, crashed(t, path)))
}

func TestAFewDeadBytesAreScrubbedInPlace(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{SweepAfter: 50 * time.Millisecond})
	write(s, &m, func(b both) {
		b.append(strings.Repeat("lasting ", 1<<17))
		b.append("secret")
	})
	ok(t, s.Checkpoint())
	before := s.Stats().WrittenBytes
	write(s, &m, func(b both) { b.remove(2) })
	eventually(t, "the secret leaves", func() bool { return onDisk(path, "secret") == 0 })
	if written := s.Stats().WrittenBytes - before; written > 1000 {
		t.Errorf("that took writes of %d bytes", written)
	}
	m.check(t, view(t, s))
}

func TestDeadBytesLeaveAfterACrashToo(t *testing.T) {
	path, s, m := withSecrets(t, store.Options{})
	write(s, m, forget)
	ok(t, s.Close())
	s = open(t, path, store.Options{SegmentBytes: smallSegments, SweepAfter: time.Second})
	eventually(t, "the secrets leave", func() bool { return onDisk(path, "secret") == 0 })
	m.check(t, view(t, s))
}

func TestAViewKeepsWhatItCanRead(t *testing.T) {
	path, s, m := withSecrets(t, store.Options{SweepAfter: time.Millisecond})
	v, then := must(s.View()), m.clone()
	write(s, m, forget)
	ok(t, s.Checkpoint())
	for range 5 {
		time.Sleep(20 * time.Millisecond)
		then.check(t, v)
	}
	v.Close()
	eventually(t, "the secrets leave", func() bool { return onDisk(path, "secret") == 0 })
}

func TestAnErasureIsReportedUntilItsBytesHaveLeft(t *testing.T) {
	path, s, m := withSecrets(t, store.Options{SweepAfter: 2 * time.Second, IdleCheckpoint: time.Hour})
	v := must(s.View())
	erasures := func(s *store.Store, logStart uint64) (text string) {
		for _, e := range s.Erasures(logStart) {
			text += fmt.Sprintf("[entry %d at %d]", e.Index, e.Time)
		}
		return text
	}
	tx := must(s.Begin())
	tx.MarkErasure()
	tx.Drop()
	tx.Publish(store.AppliedState{Index: 2, Time: 20})
	ok(t, same("dropped", erasures(s, 1), "", nil))
	tx = must(s.Begin())
	forget(both{tx, m})
	tx.MarkErasure()
	tx.Keep()
	tx.Publish(store.AppliedState{Index: 3, Time: 30})
	ok(t, same("in memory", erasures(s, math.MaxUint64), "[entry 3 at 30]", nil))
	eventually(t, "a checkpoint", func() bool { return s.Durable().Index == 3 })
	ok(t, same("kept by a view", erasures(s, math.MaxUint64), "[entry 3 at 30]", nil))
	ok(t, same("after a crash", erasures(crashed(t, path), 3), "[entry 3 at 30]", nil))

	v.Close()
	eventually(t, "the erasure is done", func() bool { return erasures(s, 4) == "" })
	ok(t, same("secrets", onDisk(path, "secret"), 0, nil))
	ok(t, same("in the log", erasures(s, 3), "[entry 3 at 30]", nil))
}

// Each round is a batch of jobs, of a retained topic's events and of receipts, and ends those of an earlier one.
func TestTheStoreLevelsOff(t *testing.T) {
	const perRound, rounds = 1000, 60
	path, body := newPath(t), make([]byte, 200)
	s := open(t, path, store.Options{SegmentBytes: smallSegments})
	receipt := func(round, i int) []byte { return fmt.Appendf(nil, "r%04d %d", round, i*7919%perRound) }
	sizes := map[int]int64{}
	for round := range rounds {
		write(s, nil, func(b both) {
			for i := range perRound {
				b.AppendShortLived(body)
				n := b.Append(body)
				b.Extend([]byte("topic"), n/2, n)
				b.Extend([]byte("partition"), n/2, n)
				if b.Put(receipt(round, i), body[:80]); round >= 2 {
					b.Remove(n - 4*perRound)
					b.Remove(n - 4*perRound - 1)
					b.Unlink([]byte("partition"), n/2-2*perRound, n/2-2*perRound)
				}
			}
			b.Unlink([]byte("topic"), 1, uint64(max(round-1, 0)*perRound))
			b.DeleteRange([]byte("r"), receipt(max(round-1, 0), 0)[:5])
		})
		if ok(t, s.Checkpoint()); round == 9 || round == rounds-1 {
			ok(t, s.Compact(t.Context()))
			sizes[round] = diskBytes(path)
		}
		eventually(t, "the cleaner keeps up", func() bool { return diskBytes(path) < 3<<20 })
	}
	if grown := sizes[rounds-1] - sizes[9]; grown > (rounds-10)*perRound {
		t.Errorf("%d bytes stay of %d items", grown, (rounds-10)*3*perRound)
	}
}

func rewriteDocuments(t *testing.T, s *store.Store, m *model, round int) {
	write(s, m, func(b both) {
		for i := range 100 {
			b.put(fmt.Sprint("document ", i), fmt.Sprintf("%10000d", round))
		}
	})
	ok(t, s.Checkpoint())
}

func TestASlowViewKeepsOnlyWhatItReads(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{SegmentBytes: smallSegments})
	rewriteDocuments(t, s, &m, 0)
	v, then := must(s.SavedView()), m.clone()
	defer v.Close()
	for round := range 20 {
		rewriteDocuments(t, s, &m, round+1)
		eventually(t, "there are just two copies", func() bool { return diskBytes(path) < 2_500_000 })
	}
	then.check(t, v)
}

func TestALowDiskRevokesAViewThatKeepsItsSpace(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{SegmentBytes: smallSegments, SweepAfter: time.Second, MinFreeBytes: math.MaxInt64})
	rewriteDocuments(t, s, &m, 0)
	v := view(t, s)
	m.check(t, v) // With the tree in the cache, a read goes straight to a segment that will be gone.
	rewriteDocuments(t, s, &m, 1)
	eventually(t, "there is one copy", func() bool { return diskBytes(path) < 1_500_000 })
	for i := range 100 {
		_, err := v.Get(fmt.Append(nil, "document ", i))
		wantError(t, err, store.ErrRevoked)
	}
	m.check(t, view(t, s))
}
