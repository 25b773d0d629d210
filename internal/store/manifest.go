package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/store/internal/tree"
	"github.com/keyload/keyload/internal/varint"
)

const (
	manifestMagic = "KEYLOAD\x1b"
	// format 1 was a bbolt file, which package format1 reads.
	format        = 2
	checksumBytes = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// The first byte of a key of the tree says what its value is.
const (
	spaceTable = iota + 1
	spaceTail
	spaceChunk
	spaceJournal
	spaceFilter
	spaceRun
)

// manifest is what a checkpoint knows besides its tree.
type manifest struct {
	applied  AppliedState
	records  uint64 // The number of the last.
	removed  uint64 // How many of them are gone.
	serial   uint64 // The number of the last run.
	runs     [shards][]run
	erasures []Erasure
}

// checkpoint is one generation of the store on disk. It never changes, and all its readers share it.
type checkpoint struct {
	manifest
	segments *segment.Set
	tree     tree.Tree

	users atomic.Int64
	// These are zero for the present one, and guarded by Store.mu.
	superseded, lastRead time.Time
}

func (c *checkpoint) encode() []byte {
	// INVARIANT(version-is-stored): The cluster's version outlives a restart.
	b := varint.Append([]byte(manifestMagic), format, uint64(c.applied.Version))
	b = varint.AppendBytes(varint.AppendBytes(b, c.applied.Append(nil)), c.tree.Root().Append(nil))
	b = varint.Append(b, c.records, c.removed, c.serial)
	for _, runs := range &c.runs {
		b = varint.Append(b, uint64(len(runs)))
		for _, r := range runs {
			b = varint.Append(b, r.serial, r.count, r.blocks)
		}
	}
	b = varint.Append(b, uint64(len(c.erasures)))
	for _, e := range c.erasures {
		b = varint.Append(b, e.Index, uint64(e.Time), e.generation)
	}
	b = c.segments.Append(b)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func decodeManifest(folder *segment.Folder, b []byte) (*checkpoint, error) {
	end := len(b) - checksumBytes
	// INVARIANT(manifest-is-checksummed): Nothing in a manifest is used before its checksum has matched.
	if end < len(manifestMagic) || !bytes.HasPrefix(b, []byte(manifestMagic)) || binary.LittleEndian.Uint32(b[end:]) != crc32.Checksum(b[:end], castagnoli) {
		return nil, corrupt("the manifest fails its checksum")
	}
	d := varint.NewReader(b[len(manifestMagic):end])
	if found := d.Number(); found != format {
		return nil, fmt.Errorf("%w: the store has format %d and this keyload reads up to format %d; run the keyload that wrote it", ErrFormat, found, format)
	}
	version := uint32(d.Number())
	applied, err := ParseAppliedState(d.Bytes())
	applied.Version = version
	root := tree.ParseRef(d.Bytes())
	c := &checkpoint{manifest: manifest{applied: applied, records: d.Number(), removed: d.Number(), serial: d.Number()}}
	for shard := range c.runs {
		for n := d.Number(); n > 0 && !d.Failed(); n-- {
			c.runs[shard] = append(c.runs[shard], run{serial: d.Number(), count: d.Number(), blocks: d.Number()})
		}
	}
	for n := d.Number(); n > 0 && !d.Failed(); n-- {
		c.erasures = append(c.erasures, Erasure{Index: d.Number(), Time: int64(d.Number()), generation: d.Number(), pending: true})
	}
	c.segments = folder.ReadSet(&d)
	if c.tree = tree.Open(c.segments, root); err != nil || d.End() != nil {
		return nil, corrupt("malformed manifest")
	}
	return c, nil
}

// openCheckpoint reads a folder's manifest, and as many filters as fit in filterBytes.
func openCheckpoint(folder *segment.Folder, filterBytes int64) (*checkpoint, error) {
	encoded, err := folder.Manifest()
	if err != nil {
		return nil, err
	}
	c, err := decodeManifest(folder, encoded)
	if err != nil {
		return nil, err
	}
	if err := c.segments.Check(); err != nil {
		return nil, err
	}
	return c, c.loadFilters(filterBytes)
}

func emptyCheckpoint(folder *segment.Folder) *checkpoint {
	c := &checkpoint{segments: folder.NewSet()}
	c.tree = tree.Open(c.segments, tree.Ref{})
	return c
}

func (c *checkpoint) reader() reader { return reader{disk: c, records: c.records} }

func numberedKey(dst []byte, space byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(dst, space), n)
}
