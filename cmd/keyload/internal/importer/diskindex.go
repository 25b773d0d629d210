package importer

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"os"

	"github.com/keyload/keyload/commands"
)

// A key stands for a list of names, within one run of the program.
type key [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func (k key) and(name string) key {
	const mix = 0x9e3779b97f4a7c15
	return key{k[0]*mix + maphash.String(seeds[0], name), k[1]*mix + maphash.String(seeds[1], name)}
}

func logKey(e *commands.Event) key { return key{}.and(e.Set).and(e.Stream).and(e.Topic) }

// An occurrence says that a key had some value at some place in the input.
type occurrence struct {
	value uint64
	place int
}

const (
	buckets         = 512
	occurrenceBytes = 32
	blockBytes      = 512 * occurrenceBytes
)

// A diskIndex compares occurrences that share a key, however many there are. They are sorted into buckets
// on disk, and only the keys of one bucket are ever in memory.
type diskIndex struct {
	file    *os.File
	size    int64
	pending [buckets][]byte
	blocks  [buckets][]int64 // where the file holds each bucket's earlier occurrences
}

func (l *diskIndex) add(k key, n occurrence) (err error) {
	b := k[0] % buckets
	for _, word := range [...]uint64{k[0], k[1], n.value, uint64(n.place)} {
		l.pending[b] = binary.LittleEndian.AppendUint64(l.pending[b], word)
	}
	if len(l.pending[b]) < blockBytes {
		return nil
	}
	if l.file == nil {
		if l.file, err = scratchFile(); err != nil {
			return err
		}
	}
	_, err = l.file.Write(l.pending[b])
	l.blocks[b], l.pending[b], l.size = append(l.blocks[b], l.size), l.pending[b][:0], l.size+blockBytes
	return scratchError(err)
}

// firstClash finds the earliest occurrence that may not follow the previous one of its key.
func (l *diskIndex) firstClash(mayFollow func(previous, next uint64) bool) (previous, next occurrence, found bool, err error) {
	latest, block := map[key]occurrence{}, make([]byte, blockBytes)
	compare := func(occurrences []byte) {
		for ; len(occurrences) > 0; occurrences = occurrences[occurrenceBytes:] {
			word := func(i int) uint64 { return binary.LittleEndian.Uint64(occurrences[8*i:]) }
			k, n := key{word(0), word(1)}, occurrence{word(2), int(word(3))}
			if p, seen := latest[k]; seen && !mayFollow(p.value, n.value) && (!found || n.place < next.place) {
				previous, next, found = p, n, true
			}
			latest[k] = n
		}
	}
	for b := range buckets {
		clear(latest)
		for _, offset := range l.blocks[b] {
			if _, err := l.file.ReadAt(block, offset); err != nil {
				return occurrence{}, occurrence{}, false, scratchError(err)
			}
			compare(block)
		}
		compare(l.pending[b])
	}
	return previous, next, found, nil
}

func (l *diskIndex) close() {
	if l.file != nil {
		_ = l.file.Close()
	}
}

// scratchFile has no name, so nothing is left of it however the process ends.
func scratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "keyload-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	return file, scratchError(err)
}

func scratchError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; set TMPDIR to a folder with room", err)
}
