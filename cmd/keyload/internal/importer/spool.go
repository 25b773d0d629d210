package importer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"iter"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/commands"
)

// A spool keeps checked events on disk, so that the input is read and parsed once, and what is
// sent is exactly what was checked.
type spool struct {
	*scratch.Spool
	name string // of the file, which its made IDs begin with
	head []byte
}

// An entry is one event, as a mutation of its own.
type entry struct {
	place
	mutation *commands.Mutation
	// former is set if the first release would have sent another.
	former *commands.Mutation
	origin string
	// chain is set if the event's ID was made from it.
	chain *chain
}

// An entry's head is its index, its line, and the lengths of its four parts.
const headBytes = 2*8 + 4*4

func newSpool(name string) (*spool, error) {
	file, err := scratch.NewSpool()
	return &spool{Spool: file, name: name}, err
}

func (s *spool) write(at place, chain []byte, r *parsedRecord) error {
	s.head = binary.LittleEndian.AppendUint64(s.head[:0], uint64(at.index))
	s.head = binary.LittleEndian.AppendUint64(s.head, uint64(at.line))
	for _, length := range [...]int{len(chain), len(r.origin), len(r.former), len(r.mutation)} {
		s.head = binary.LittleEndian.AppendUint32(s.head, uint32(length))
	}
	s.head = append(append(append(s.head, chain...), r.origin...), r.former...)
	_, _ = s.Write(s.head) // An error sticks.
	_, err := s.Write(r.mutation)
	return err
}

// An event takes a little over 1 MiB at most, so a batch stays within the limit of a command.
const batchBytes = commands.MaxCommandBytes / 4

// batches yields as many entries at a time as one commit can take.
func (s *spool) batches() iter.Seq2[[]entry, error] {
	return func(yield func([]entry, error) bool) {
		file, err := s.Reader()
		for r := bufio.NewReader(file); err == nil; {
			batch := make([]entry, 0, commands.MaxEvents)
			for total := 0; len(batch) < cap(batch) && total < batchBytes; {
				var next entry
				var size int
				if next, size, err = s.read(r); err != nil {
					break
				}
				batch, total = append(batch, next), total+size
			}
			if len(batch) > 0 && !yield(batch, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(nil, err)
		}
	}
}

func (s *spool) read(r *bufio.Reader) (e entry, size int, err error) {
	head, err := r.Peek(headBytes)
	if err != nil {
		return entry{}, 0, err
	}
	e.place = place{int(binary.LittleEndian.Uint64(head)), int(binary.LittleEndian.Uint64(head[8:]))}
	ends := [5]int{headBytes}
	for i := range 4 {
		ends[i+1] = ends[i] + int(binary.LittleEndian.Uint32(head[16+4*i:]))
	}
	whole := make([]byte, ends[4])
	if _, err := io.ReadFull(r, whole); err != nil {
		return entry{}, 0, err
	}
	digest, origin, former, mutation := whole[ends[0]:ends[1]], whole[ends[1]:ends[2]], whole[ends[2]:ends[3]], whole[ends[3]:]
	e.origin, e.mutation = string(origin), new(commands.Mutation)
	if err = e.mutation.UnmarshalVTUnsafe(mutation); err == nil && len(former) > 0 {
		e.former = new(commands.Mutation)
		err = e.former.UnmarshalVTUnsafe(former)
	}
	if err == nil && len(digest) > 0 {
		e.chain = (*chain)(digest)
		if e.event().Id = e.chain.id(s.name); e.former != nil {
			e.former.Events()[0].Id = e.event().Id
		}
	}
	return e, max(len(mutation), len(former)), err
}

func (e entry) event() *commands.NewEvent { return e.mutation.Events()[0] }
