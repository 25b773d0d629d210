// Package scratch keeps working data in temporary files, so that memory does not grow with the input.
package scratch

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/s2"
)

// newFile has no name, so nothing is left of it however the process ends.
func newFile() (*os.File, error) {
	file, err := os.CreateTemp("", "keyload-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	return file, wrap(err)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; set TMPDIR to a folder with free space", err)
}

// A Spool is a compressed file that is written once, and then read any number of times.
type Spool struct {
	file   *os.File
	writer *s2.Writer
}

// NewSpool returns an empty spool, which must be closed.
func NewSpool() (*Spool, error) {
	file, err := newFile()
	if err != nil {
		return nil, err
	}
	return &Spool{file, s2.NewWriter(file, s2.WriterConcurrency(1), s2.WriterBlockSize(256<<10))}, nil
}

func (s *Spool) Write(p []byte) (int, error) {
	n, err := s.writer.Write(p)
	return n, wrap(err)
}

// Reader reads what has been written, from its start.
func (s *Spool) Reader() (io.Reader, error) {
	return s2.NewReader(io.NewSectionReader(s.file, 0, 1<<62)), wrap(s.writer.Flush())
}

// Close frees the disk space.
func (s *Spool) Close() error { return s.file.Close() }

// A Stack gives records back in the opposite order. The zero Stack is empty.
type Stack struct {
	file   *os.File
	writer *bufio.Writer
	size   int64
	buf    []byte
}

// A record is followed by its line and its length.
const footerBytes = 16

// Push adds a record, with the line that it came from.
func (s *Stack) Push(record []byte, line int) (err error) {
	if s.file == nil {
		if s.file, err = newFile(); err != nil {
			return err
		}
	}
	if s.writer == nil {
		s.writer = bufio.NewWriterSize(io.NewOffsetWriter(s.file, s.size), 64<<10)
	}
	_, _ = s.writer.Write(record) // An error sticks.
	footer := binary.LittleEndian.AppendUint64(s.writer.AvailableBuffer(), uint64(line))
	_, err = s.writer.Write(binary.LittleEndian.AppendUint64(footer, uint64(len(record))))
	s.size += int64(len(record)) + footerBytes
	return wrap(err)
}

// Empty reports whether there is nothing to pop.
func (s *Stack) Empty() bool { return s.size == 0 }

// Pop removes the latest record. It is valid until the next call.
func (s *Stack) Pop() (record []byte, line int, err error) {
	if s.writer != nil {
		if err, s.writer = s.writer.Flush(), nil; err != nil {
			return nil, 0, wrap(err)
		}
	}
	var footer [footerBytes]byte
	if _, err := s.file.ReadAt(footer[:], s.size-footerBytes); err != nil {
		return nil, 0, wrap(err)
	}
	length := int(binary.LittleEndian.Uint64(footer[8:]))
	s.size -= int64(length) + footerBytes
	s.buf = slices.Grow(s.buf[:0], length)[:length]
	_, err = s.file.ReadAt(s.buf, s.size)
	return s.buf, int(binary.LittleEndian.Uint64(footer[:])), wrap(err)
}

// Close frees the disk space.
func (s *Stack) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
