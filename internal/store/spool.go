package store

import (
	"encoding/binary"
	"os"
	"sync"
)

// spool is a scratch file that queues the checkpoints written during a compaction, as batches.
type spool struct {
	file *os.File
	read int64

	mu      sync.Mutex
	written int64
	err     error // It ends the compaction, and leaves the checkpoints alone.
}

func newSpool(path string) (*spool, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	return &spool{file: file}, err
}

func (s *spool) close() { _ = s.file.Close() }

func (s *spool) end() (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written, s.err
}

func (s *spool) add(o *overlay) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	var frame []byte
	s.err = o.export(func(batch []byte) error {
		frame = binary.LittleEndian.AppendUint32(frame[:0], uint32(len(batch)+checksumBytes))
		frame = binary.LittleEndian.AppendUint32(append(frame, batch...), checksum(nil, batch))
		n, err := s.file.Write(frame)
		s.written += int64(n)
		return err
	})
}

func (s *spool) behind() bool {
	end, _ := s.end()
	return s.read < end
}

// drain passes on the batches that were added before the call.
func (s *spool) drain(load func(batch []byte) error) error {
	end, err := s.end()
	for err == nil && s.read < end {
		var batch []byte
		if batch, err = s.next(); err == nil {
			err = load(batch)
		}
	}
	return err
}

func (s *spool) next() ([]byte, error) {
	var size [4]byte
	if _, err := s.file.ReadAt(size[:], s.read); err != nil {
		return nil, err
	}
	sealed := make([]byte, min(binary.LittleEndian.Uint32(size[:]), MaxBatchBytes))
	if _, err := s.file.ReadAt(sealed, s.read+int64(len(size))); err != nil {
		return nil, err
	}
	s.read += int64(len(size) + len(sealed))
	return unseal(nil, sealed)
}
