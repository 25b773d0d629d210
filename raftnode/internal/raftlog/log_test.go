package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/hashicorp/raft-wal/segment"
	"pgregory.net/rapid"
)

const segmentBytes = 4096

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func same[T comparable](t failer, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func created(t *testing.T) (dir string, l *Log) {
	dir = filepath.Join(t.TempDir(), "log")
	check(t, Create(dir, 0))
	return dir, opened(t, dir, Position{})
}

func opened(t *testing.T, dir string, applied Position) *Log {
	t.Helper()
	l, err := Open(dir, applied, Options{SegmentBytes: segmentBytes})
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func refused(t *testing.T, dir string, applied Position, why string) {
	t.Helper()
	l, err := Open(dir, applied, Options{SegmentBytes: segmentBytes})
	if err == nil {
		_ = l.Close()
	}
	if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want damage that says %q", err, why)
	}
}

func entry(index, term uint64, size int) *raft.Log {
	return &raft.Log{Index: index, Term: term, Data: fmt.Appendf(nil, "<%d/%d>%*s", index, term, size, "")}
}

func add(t failer, l *Log, from, to, term uint64) {
	t.Helper()
	for index := from; index <= to; index++ {
		check(t, l.Append(entry(index, term, 0)))
	}
}

// content lists the entries at the indexes 1 to 9.
func content(l *Log) string {
	var found strings.Builder
	for index := uint64(1); index <= 9; index++ {
		switch e, err := l.Entry(index); {
		case err == nil:
			found.Write(bytes.TrimSpace(e.Data))
		case !errors.Is(err, ErrNotFound):
			fmt.Fprintf(&found, "damaged(%d)", index)
		case index == l.Floor().Index:
			fmt.Fprintf(&found, "floor(%d/%d)", index, l.Floor().Term)
		}
	}
	return found.String()
}

// holder returns the file that holds text, its content and the place, or "".
func holder(t *testing.T, dir, text string) (path string, stored []byte, at int) {
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	check(t, err)
	for _, path := range paths {
		stored, err := os.ReadFile(path)
		check(t, err)
		if at := bytes.Index(stored, []byte(text)); at >= 0 {
			return path, stored, at
		}
	}
	return "", nil, 0
}

// flip inverts the byte at an offset from text.
func flip(t *testing.T, dir, text string, offset int) {
	path, stored, at := holder(t, dir, text)
	stored[at+offset] ^= 0xff
	check(t, os.WriteFile(path, stored, 0o600))
}

// toFrameType leads from an entry's data back to the first byte of its frame.
const toFrameType = -12

func TestBehavesLikeASlice(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir := filepath.Join(root, "log")
		check(t, Create(dir, 0))
		var (
			l       *Log
			model   []*raft.Log // The entries after floor.
			floor   Position
			term    = uint64(1)
			options = Options{SegmentBytes: segmentBytes}
		)
		l, err := Open(dir, floor, options)
		check(t, err)
		defer func() { check(t, l.Close()) }()
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			next := floor.Index + uint64(len(model)) + 1
			switch step := rapid.IntRange(0, 7).Draw(t, "step"); {
			case step == 0:
				check(t, l.Close())
				l, err = Open(dir, floor, options)
				check(t, err)
			case step == 1:
				term++
				floor, model = Position{floor.Index + rapid.Uint64Range(1, 9).Draw(t, "ahead"), term}, nil
				check(t, l.Reset(floor))
			case step == 2 && len(model) > 0:
				i := rapid.IntRange(0, len(model)-1).Draw(t, "cut")
				floor, model = Position{model[i].Index, model[i].Term}, model[i+1:]
				check(t, l.Cut(floor.Index))
			case step == 3 && len(model) > 0:
				i := rapid.IntRange(0, len(model)-1).Draw(t, "overruled")
				check(t, l.Truncate(model[i].Index))
				model, term = model[:i], term+1
			case step == 4:
				check(t, l.EndSegment())
			default:
				var batch []*raft.Log
				for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1500, 5000}), 1, 3).Draw(t, "sizes") {
					batch = append(batch, entry(next+uint64(i), term, size))
				}
				check(t, l.Append(batch...))
				model = append(model, batch...)
			}
			last := l.Last()
			same(t, max(last, floor.Index), floor.Index+uint64(len(model)))
			for _, want := range model {
				var stored raft.Log
				cached, err := l.Entry(want.Index)
				check(t, errors.Join(err, l.read(want.Index, &stored)))
				same(t, string(cached.Data), string(want.Data))
				same(t, string(stored.Data), string(want.Data))
			}
		}
	})
}

func TestAStopRightAfterASegmentFills(t *testing.T) {
	for name, torn := range map[string]bool{"whole": false, "torn": true} {
		t.Run(name, func(t *testing.T) {
			dir, l := created(t)
			add(t, l, 1, 2, 1)
			restore := map[string][]byte{manifestFile: nil}
			if torn {
				restore[watermarkFile] = nil
			}
			for name := range restore {
				restore[name], _ = os.ReadFile(filepath.Join(dir, name))
			}
			check(t, l.Append(entry(3, 1, segmentBytes)))
			check(t, l.Close())
			for name, stored := range restore {
				check(t, os.WriteFile(filepath.Join(dir, name), stored, 0o600))
			}
			next, want := uint64(4), "<1/1><2/1><3/1><4/2>"
			if torn {
				flip(t, dir, "<3/1>", 0)
				next, want = 3, "<1/1><2/1><3/2>"
			}
			l = opened(t, dir, Position{})
			add(t, l, next, next, 2)
			check(t, l.Close())
			same(t, content(opened(t, dir, Position{})), want)
		})
	}
}

func TestADamagedEntryFailsTheLog(t *testing.T) {
	for offset := toFrameType + 8; offset < 10; offset++ { // Its index, term, type, data and checksum.
		dir, l := created(t)
		add(t, l, 1, 3, 1)
		check(t, l.Close())
		flip(t, dir, "<2/1>", offset)
		l = opened(t, dir, Position{})
		same(t, content(l), "<1/1>damaged(2)<3/1>")
		same(t, errors.Is(l.Err(), ErrDamaged), true)
		same(t, errors.Is(l.Append(entry(4, 1, 0)), ErrDamaged), true)
	}
}

func TestLostEntriesAreNoticed(t *testing.T) {
	for name, damage := range map[string]func(t *testing.T, dir string){
		"a frame in the middle": func(t *testing.T, dir string) { flip(t, dir, "<2/1>", toFrameType) },
		"the last entry":        func(t *testing.T, dir string) { flip(t, dir, "<3/1>", 0) },
		"truncated": func(t *testing.T, dir string) {
			path, _, at := holder(t, dir, "<3/1>")
			check(t, os.Truncate(path, int64(at)))
		},
		"deleted": func(t *testing.T, dir string) {
			path, _, _ := holder(t, dir, "<3/1>")
			check(t, os.Remove(path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, l := created(t)
			add(t, l, 1, 3, 1)
			killed := filepath.Join(t.TempDir(), "log") // What a kill leaves: the log is not closed.
			check(t, os.CopyFS(killed, os.DirFS(dir)))
			damage(t, killed)
			for range 2 {
				refused(t, killed, Position{}, "had acknowledged entry 3")
			}
			same(t, content(opened(t, killed, Position{3, 1})), "floor(3/1)") // A checkpoint makes up for it.
		})
	}
}

func TestDamageToTheOtherFilesIsNoticed(t *testing.T) {
	for _, name := range []string{manifestFile, watermarkFile, stableFile} {
		for how, damage := range map[string]func(stored []byte) []byte{
			"deleted": func([]byte) []byte { return nil },
			"emptied": func([]byte) []byte { return []byte{} },
			"cut":     func(stored []byte) []byte { return stored[:min(len(stored)/2, 3*os.Getpagesize())] },
			"altered": func(stored []byte) []byte {
				stored[7] ^= 1
				return bytes.ReplaceAll(stored, []byte(`"Term":7`), []byte(`"Term":6`))
			},
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				dir, l := created(t)
				l.Stable().Update(func(r *Record) { r.Term = 7 })
				check(t, l.Close())
				path := filepath.Join(dir, name)
				stored, err := os.ReadFile(path)
				check(t, errors.Join(err, os.Remove(path)))
				if stored = damage(stored); stored != nil {
					check(t, os.WriteFile(path, stored, 0o600))
				}
				refused(t, dir, Position{}, "")
			})
		}
	}
}

func TestATornWriteLeavesNothingBehind(t *testing.T) {
	dir, l := created(t)
	add(t, l, 1, 1, 1)
	before, err := os.ReadFile(filepath.Join(dir, watermarkFile))
	check(t, err)
	check(t, l.Append(entry(2, 1, 8), entry(3, 1, 0))) // Longer by just a commit frame.
	check(t, errors.Join(l.Close(), os.WriteFile(filepath.Join(dir, watermarkFile), before, 0o600)))
	flip(t, dir, "<2/1>", toFrameType)
	l = opened(t, dir, Position{})
	add(t, l, 2, 2, 2)
	check(t, l.Close())
	path, _, _ := holder(t, dir, "<3/1>")
	same(t, path, "")
	same(t, content(opened(t, dir, Position{})), "<1/1><2/2>")
}

func TestOverruledEntriesAreNotMissed(t *testing.T) {
	dir, l := created(t)
	add(t, l, 1, 4, 1)
	check(t, errors.Join(l.Truncate(3), l.Close()))
	same(t, content(opened(t, dir, Position{})), "<1/1><2/1>")
}

func TestStateBehindTheLogIsDamage(t *testing.T) {
	dir, l := created(t)
	add(t, l, 1, 5, 1)
	check(t, errors.Join(l.Cut(3), l.Close()))
	refused(t, dir, Position{2, 1}, "its state ends at entry 2, but its log starts at entry 4")
	l = opened(t, dir, Position{3, 1})
	same(t, content(l), "floor(3/1)<4/1><5/1>")
	check(t, errors.Join(l.Cut(5), l.Close()))
	refused(t, dir, Position{3, 1}, "had acknowledged entry 5")
}

func TestAnInstallCutShortIsFinished(t *testing.T) {
	for installed, want := range map[Position]string{
		{2, 1}: "<1/1><2/1><3/1>",
		{2, 2}: "floor(2/2)<3/2>",
		{7, 2}: "floor(7/2)<8/2>",
	} {
		dir, l := created(t)
		add(t, l, 1, 3, 1)
		check(t, l.Close())
		if l = opened(t, dir, installed); installed.Term == 2 {
			add(t, l, installed.Index+1, installed.Index+1, 2)
		}
		same(t, content(l), want)
	}
}

func TestACutLeavesNoBytesOnceTheSegmentHasEnded(t *testing.T) {
	dir, l := created(t)
	add(t, l, 1, 2, 1)
	check(t, l.EndSegment())
	add(t, l, 3, 5, 1)
	check(t, l.Cut(4))
	path, _, _ := holder(t, dir, "<1/1>")
	same(t, path, "")
	same(t, content(l), "floor(4/1)<5/1>")
}

func TestAFileThatCannotBeDeletedFailsTheCut(t *testing.T) {
	dir, l := created(t)
	add(t, l, 1, 1, 1)
	check(t, l.EndSegment())
	add(t, l, 2, 2, 1)
	// The log keeps the file open, and a folder that holds something cannot be removed in its place.
	first := filepath.Join(dir, segment.FileName(l.segments.files()[0].SegmentInfo))
	check(t, os.Remove(first))
	check(t, os.MkdirAll(filepath.Join(first, "held"), 0o700))
	same(t, errors.Is(l.Cut(1), syscall.ENOTEMPTY), true)
}

func TestExcessKeepsWholeFiles(t *testing.T) {
	_, l := created(t)
	for index := uint64(1); index <= 4; index++ {
		check(t, l.Append(entry(index, 1, segmentBytes)))
	}
	add(t, l, 5, 5, 1)
	same(t, [3]uint64{l.Excess(0), l.Excess(3 * segmentBytes), l.Excess(5 * segmentBytes)}, [3]uint64{4, 2, 0})
}

func TestAVoteOutlivesEitherRootOfItsFile(t *testing.T) {
	for root := range 2 {
		dir, l := created(t)
		l.Stable().Update(func(r *Record) { r.Vote = []byte("a") })
		l.Stable().Update(func(r *Record) { r.Vote = []byte("b") })
		check(t, l.Close())
		f, err := os.OpenFile(filepath.Join(dir, stableFile), os.O_WRONLY, 0)
		check(t, err)
		_, err = f.WriteAt([]byte("spoilt"), int64(root*os.Getpagesize()+40))
		check(t, errors.Join(err, f.Close()))
		same(t, string(opened(t, dir, Position{}).Stable().Get().Vote), "b")
	}
}

func TestAFailedVoteFailsTheLog(t *testing.T) {
	_, l := created(t)
	check(t, l.stable.db.Close())
	l.Stable().Update(func(r *Record) { r.Term = 2 })
	same(t, l.Err() != nil, true)
}

func TestAFullDiskIsWaitedOut(t *testing.T) {
	_, l := created(t)
	var space atomic.Bool
	write := func() error {
		if _, full := l.Stalled(); full {
			space.Store(true) // Only a log that says it is waiting gets any.
		}
		if !space.Load() {
			return &os.PathError{Op: "write", Err: syscall.ENOSPC}
		}
		return nil
	}
	check(t, l.disk.withSpace(write))
	_, full := l.Stalled()
	same(t, full, false)

	space.Store(false)
	l.Abandon()
	same(t, errors.Is(l.disk.withSpace(write), syscall.ENOSPC), true)
}

func TestAnOverlappedEntryIsReadableAtOnceAndDurableOnceSynced(t *testing.T) {
	dir, l := created(t)
	l.options.Overlap = func() bool { return true }
	for index := uint64(1); index <= 100; index++ {
		check(t, l.Append(entry(index, 1, 100)))
		got, err := l.Entry(index)
		check(t, err)
		check(t, l.Synced(index))
		check(t, l.read(index, &got))
	}
	check(t, l.Append(entry(101, 1, 100)))
	check(t, l.Close())
	last := opened(t, dir, Position{}).Last()
	same(t, last, 101)
}

func TestAHungWriteFailsTheLog(t *testing.T) {
	_, l := created(t)
	l.Watch(0)
	check(t, l.Err())
	l.files.Lock()
	written := make(chan error)
	go func() { written <- l.Append(entry(1, 1, 0)) }()
	for waited := time.Duration(0); waited < 10*time.Millisecond; waited, _ = l.Stalled() {
		time.Sleep(time.Millisecond)
	}
	l.Watch(time.Hour)
	early := l.Err()
	l.Watch(time.Millisecond)
	l.files.Unlock()
	<-written
	check(t, early)
	same(t, l.Err(), ErrHung)
}

func TestSalvageCountsWhatIsUnconfirmedOrMissing(t *testing.T) {
	dir, l := created(t)
	add(t, l, 1, 7, 1)
	l.SyncWatermark(3)
	check(t, l.Close())
	flip(t, dir, "<6/1>", 0)
	var visited []uint64
	salvaged, err := Salvage(dir, Position{1, 1}, func(e *raft.Log) error {
		visited = append(visited, e.Index)
		return nil
	})
	check(t, err)
	same(t, slices.Equal(visited, []uint64{2, 3, 4, 5}), true)
	same(t, salvaged, Salvaged{Unconfirmed: 2, Missing: 2})
}

// FuzzSegment checks that no content of a file makes the log panic, or yield a wrong entry.
func FuzzSegment(f *testing.F) {
	f.Add(uint16(40), []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
	f.Add(uint16(36), []byte{0xff, 0xff, 0xff, 0x03})
	f.Fuzz(func(t *testing.T, offset uint16, patch []byte) {
		dir, l := created(t)
		add(t, l, 1, 3, 1)
		path := filepath.Join(dir, segment.FileName(l.segments.files()[0].SegmentInfo))
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		check(t, errors.Join(err, l.Close()))
		_, err = file.WriteAt(patch, int64(offset%256))
		check(t, errors.Join(err, file.Close()))
		if l, err = Open(dir, Position{}, Options{SegmentBytes: segmentBytes}); err != nil {
			return
		}
		defer l.Close()
		if got := content(l); l.Err() == nil {
			same(t, got, "<1/1><2/1><3/1>")
		}
	})
}
