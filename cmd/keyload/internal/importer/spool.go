package importer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/s2"

	"github.com/keyload/keyload/commands"
)

// A spool keeps checked events on disk, so that the input is read and parsed once, and what is
// sent is exactly what was checked.
type spool struct {
	file   *os.File
	writer *s2.Writer
	head   []byte
}

// An entry's head is its line, the length of the ID made for it and the length of its mutation.
const headBytes = 8 + 1 + 4

func newSpool() (*spool, error) {
	file, err := scratchFile()
	if err != nil {
		return nil, err
	}
	return &spool{file: file, writer: s2.NewWriter(file, s2.WriterConcurrency(1), s2.WriterBlockSize(256<<10))}, nil
}

func (s *spool) write(line int, madeID string, mutation []byte) error {
	s.head = binary.LittleEndian.AppendUint64(s.head[:0], uint64(line))
	s.head = append(s.head, byte(len(madeID)))
	s.head = binary.LittleEndian.AppendUint32(s.head, uint32(len(mutation)))
	s.head = append(s.head, madeID...)
	_, _ = s.writer.Write(s.head) // An error sticks.
	_, err := s.writer.Write(mutation)
	return scratchError(err)
}

func (s *spool) close() error { return s.file.Close() }

// An entry is one event, as a mutation of its own.
type entry struct {
	line     int
	mutation *commands.Mutation
}

// An event takes a little over 1 MiB at most, so a batch stays within the limit of a command.
const batchBytes = commands.MaxCommandBytes / 4

// batches calls yield with as many entries at a time as one commit can take, until it says to stop.
func (s *spool) batches(yield func([]entry) bool) error {
	if err := s.writer.Flush(); err != nil {
		return scratchError(err)
	}
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	r := bufio.NewReader(s2.NewReader(s.file))
	for {
		batch := make([]entry, 0, commands.MaxEvents)
		for total := 0; len(batch) < cap(batch) && total < batchBytes; {
			next, size, err := readEntry(r)
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			batch, total = append(batch, next), total+size
		}
		if len(batch) == 0 || !yield(batch) {
			return nil
		}
	}
}

func readEntry(r *bufio.Reader) (e entry, size int, err error) {
	head, err := r.Peek(headBytes)
	if err != nil {
		return entry{}, 0, err
	}
	e = entry{int(binary.LittleEndian.Uint64(head)), new(commands.Mutation)}
	idEnd := headBytes + int(head[8])
	whole := make([]byte, idEnd+int(binary.LittleEndian.Uint32(head[9:])))
	if _, err := io.ReadFull(r, whole); err != nil {
		return entry{}, 0, err
	}
	if err := e.mutation.UnmarshalVTUnsafe(whole[idEnd:]); err != nil {
		return entry{}, 0, err
	}
	if idEnd > headBytes {
		e.mutation.Events()[0].Id = string(whole[headBytes:idEnd])
	}
	return e, len(whole), nil
}
