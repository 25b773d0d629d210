package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store/batch"
	"github.com/keyload/keyload/internal/store/internal/segment"
)

const (
	// PartSuffix ends the name of a store that is being built.
	PartSuffix = ".part"
	// knownIDs is how many IDs of a shard a builder waits for, before it sizes their run by a guess.
	knownIDs = 1 << 16
)

// A Source passes a store's content to load, as Export does, and returns its applied state.
type Source func(load func(batch []byte) error) (AppliedState, error)

// Build makes a synced, closed store at a path where there is nothing yet. It gets its name only
// when it is whole. After an error, nothing is left.
func Build(path string, source Source) (err error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("build %s: %w", path, cmp.Or(err, fs.ErrExist))
	}
	part := path + PartSuffix
	if err := errors.Join(os.RemoveAll(part), os.Mkdir(part, 0o700)); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(part))
		}
	}()
	folder, err := segment.Open(part)
	if err != nil {
		return err
	}
	defer folder.Close()
	o := Options{}.complete()
	o.FilterBytes = 0
	c, err := build(folder, &o, source)
	if err == nil {
		err = folder.ReplaceManifest(c.encode())
	}
	if err == nil {
		// INVARIANT(built-store-appears-whole): A store has its name only once all of it is on the disk.
		err = folder.Sync()
	}
	if err != nil {
		return err
	}
	fault.Point("after-build")
	if err := os.Rename(part, path); err != nil {
		return err
	}
	part = path
	return disk.Sync(filepath.Dir(path))
}

// BuildScratch opens a store that has a source's content, and no folder: see OpenScratch.
func BuildScratch(source Source) (*Store, error) {
	return open("", Options{}, segment.OpenScratch, func(folder *segment.Folder, o *Options) (*checkpoint, error) {
		return build(folder, o, source)
	})
}

func build(folder *segment.Folder, o *Options, source Source) (*checkpoint, error) {
	u := newUpdate(emptyCheckpoint(folder), o, func(int) {})
	u.w.Bulk = true
	b := &builder{update: u, journal: journalWriter{update: u}, lists: listWriter{update: u}, runs: runWriter{update: u}}
	applied, err := source(b.load)
	if u.next.applied, u.err = applied, err; err == nil {
		b.journal.close()
		b.endList()
		b.endShard()
		u.pass()
		// Once the store is opened again, only rewriting these segments could clean them.
		for _, used := range u.next.segments.Segments() {
			if used.Dead > 0 && used.Scrubbable() {
				u.w.Scrub(used.Number)
			}
		}
	}
	empty, err := u.finish()
	if err != nil {
		u.w.Abort()
		return nil, err
	}
	for _, used := range empty {
		err = errors.Join(err, used.Remove())
	}
	return u.next, err
}

// builder is a batch.Sink that writes sorted content straight to an empty store.
type builder struct {
	*update
	batches batch.Reader
	journal journalWriter
	lists   listWriter
	length  uint64 // Of the list that is being written.
	runs    runWriter
	shard   uint64
	ids     []id
	begun   bool // The shard's run.
}

func (b *builder) load(content []byte) error {
	b.ok(b.batches.Read(content, b))
	b.journal.writeFrames()
	fault.Point("during-build")
	b.ok(nil)
	return b.err
}

func (b *builder) Put(key, value []byte) { b.put(b.old.key(spaceTable, key), value) }

func (b *builder) Record(n uint64, record []byte, shortLived bool) {
	b.journal.extend(n)
	b.journal.set(n, record, shortLived)
}

func (b *builder) Records(last uint64) { b.journal.extend(last) }

func (b *builder) Link(name []byte, position, record uint64) {
	if b.length == 0 || !bytes.Equal(name, b.lists.name) {
		b.endList()
		b.lists.begin(name, tail{})
	}
	b.length = position
	b.lists.set(position, record)
}

func (b *builder) endList() {
	if b.length > 0 {
		b.lists.end(b.length)
	}
}

func (b *builder) Index(hash, record uint64) {
	if shardOf(hash) != b.shard {
		b.endShard()
		b.shard = shardOf(hash)
	}
	if b.ids = append(b.ids, id{hash, record}); len(b.ids) == knownIDs {
		// Hashes are evenly spread, so the last says what share of the shard has come.
		b.writeIDs(min(knownIDs<<32/(hash<<8>>32+1), max(knownIDs, b.next.records-b.next.removed)))
	}
}

func (b *builder) writeIDs(expected uint64) {
	if !b.begun {
		b.runs.begin(expected)
	}
	b.ok(b.runs.add(b.ids))
	b.begun, b.ids = true, b.ids[:0]
}

func (b *builder) endShard() {
	if b.begun || len(b.ids) > 0 {
		b.writeIDs(uint64(len(b.ids)))
		b.runs.end(b.shard, 0)
		b.begun = false
	}
}
