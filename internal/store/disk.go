package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"go.etcd.io/bbolt"

	"github.com/keyload/keyload/internal/varint"
)

// The formats of the root. The second adds the cluster's version, and is written only once that has
// been raised, so that until then a keyload that knows only the first can take the file back.
const (
	firstFormat  = 1
	raisedFormat = 2
)

// The first byte of a bbolt key says what the value holds.
const (
	spaceRoot    = 0x00
	spaceTable   = 0x01 // This and the next two are the key spaces of the tree.
	spaceTail    = 0x02
	spaceChunk   = 0x03
	spaceTreeEnd = 0x04
	spaceBlob    = 0x05
	spaceRun     = 0x06
	spaceJournal = 0x07
)

var rootKey = []byte{spaceRoot}

// root is what a checkpoint knows about itself.
type root struct {
	applied AppliedState
	records uint64
	serial  uint64 // The last number given to a blob or a run.
	runs    [shards][]*run
}

func (r *root) encode() []byte {
	b := varint.Append(nil, firstFormat)
	// INVARIANT(version-is-stored): The cluster's version outlives a restart.
	if r.applied.Version > 1 {
		b = varint.Append(nil, raisedFormat, uint64(r.applied.Version))
	}
	b = varint.AppendBytes(b, r.applied.Append(nil))
	b = binary.AppendUvarint(binary.AppendUvarint(b, r.records), r.serial)
	for _, runs := range &r.runs {
		b = binary.AppendUvarint(b, uint64(len(runs)))
		for _, run := range runs {
			b = binary.AppendUvarint(binary.AppendUvarint(b, run.serial), run.count)
		}
	}
	return b
}

func decodeRoot(b []byte) (*root, error) {
	d := varint.NewReader(b)
	var version uint32
	if format := d.Number(); format == raisedFormat {
		version = uint32(d.Number())
	} else if format != firstFormat {
		return nil, fmt.Errorf("%w: the file has version %d and this keyload reads up to version %d; run the keyload that wrote it", ErrFormat, format, raisedFormat)
	}
	applied, err := ParseAppliedState(d.Bytes())
	applied.Version = version
	r := &root{applied: applied, records: d.Number(), serial: d.Number()}
	for shard := range r.runs {
		for n := d.Number(); n > 0 && !d.Failed(); n-- {
			r.runs[shard] = append(r.runs[shard], &run{serial: d.Number(), count: d.Number()})
		}
	}
	if err != nil || d.Failed() || d.More() {
		return nil, corrupt("malformed root")
	}
	return r, nil
}

// disk is one checkpoint: a read transaction that all its readers share, each with its own cursor.
type disk struct {
	*root
	file   *file
	tx     *bbolt.Tx
	bucket *bbolt.Bucket
	bytes  int64
	free   pageSet
	users  atomic.Int64
	// fetched is where the last read-ahead began. One reader's next page need not ask again.
	fetched atomic.Uintptr
}

// latest opens the newest checkpoint. Passing the root just written keeps its loaded filters.
func (f *file) latest(known *root, freeBefore pageSet) (*disk, error) {
	tx, err := f.db.Begin(false)
	if err != nil {
		return nil, err
	}
	d := &disk{root: known, file: f, tx: tx, bytes: tx.Size()}
	err = guarded(func() (err error) {
		// INVARIANT(checkpoints-are-audited): No reader gets a checkpoint that points to a freed page.
		if d.free, err = f.audit(tx, freeBefore); err != nil {
			return err
		}
		if d.bucket = tx.Bucket(bucketName); d.bucket == nil {
			return corrupt("the bucket is missing")
		}
		payload, err := (&cursor{disk: d}).sealed(rootKey)
		if err == nil && known == nil {
			d.root, err = decodeRoot(payload)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	f.disks.Add(1)
	return d.retain(), nil
}

func (d *disk) retain() *disk {
	d.users.Add(1)
	return d
}

// release reports no error: all that was written is synced, so closing cannot lose anything.
func (d *disk) release() {
	if d.users.Add(-1) > 0 {
		return
	}
	_ = d.tx.Rollback()
	if d.file.disks.Add(-1) > 0 {
		return
	}
	closeFile := func() { _ = d.file.db.Close() }
	if d.file.replaced.Load() {
		go closeFile() // Closing frees the file's blocks, which can take seconds.
	} else {
		closeFile()
	}
}

// cursor reads a disk for one goroutine, and remembers the blocks that it met last.
type cursor struct {
	*disk
	bolt    *bbolt.Cursor
	probe   []byte
	block   block
	journal journalBlock
}

// seek finds the first bbolt key at or after key. It must be guarded.
func (c *cursor) seek(key []byte) (found, value []byte) {
	if c.bolt == nil {
		c.bolt = c.bucket.Cursor()
	}
	return c.bolt.Seek(key)
}

// sealed returns the payload under a bbolt key that must exist.
func (c *cursor) sealed(key []byte) (payload []byte, err error) {
	err = guarded(func() error {
		found, value := c.seek(key)
		if !bytes.Equal(found, key) {
			return corrupt("a block is missing")
		}
		payload, err = unseal(key, value)
		return err
	})
	return payload, err
}

// key joins a space and a name in a buffer that lasts until the next call.
func (c *cursor) key(space byte, name []byte) []byte {
	if c.probe == nil {
		c.probe = make([]byte, 0, 128)
	}
	c.probe = append(append(c.probe[:0], space), name...)
	return c.probe
}

func numberedKey(dst []byte, space byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(dst, space), n)
}
