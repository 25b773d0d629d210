package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/store/batch"
)

const magic = "KEYLOAD\x1a"

// Version is the newest version of a cluster whose snapshots can be read.
const Version = 2

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteBytes is the size of all writes of a snapshot but the last, unless one value is larger. With a
// header, it just fills one of gRPC's pooled buffers.
const WriteBytes = 1<<20 - 64

// frameWriter writes frames: a length, a checksum, a compressed payload, a checksum. Each checksum
// covers all earlier bytes but the checksums, so frames cannot be dropped, repeated or swapped.
type frameWriter struct {
	w      *bufio.Writer
	sum    uint32
	bytes  int64
	buffer []byte
}

func (f *frameWriter) checked(b []byte) error {
	f.sum = crc32.Update(f.sum, castagnoli, b)
	n, err := f.w.Write(binary.LittleEndian.AppendUint32(b, f.sum))
	f.bytes += int64(n)
	return err
}

func (f *frameWriter) start(applied store.AppliedState) error {
	// INVARIANT(snapshot-has-the-version): A snapshot states the version of its cluster, so that an
	// older keyload reads it before a raise and refuses it afterwards.
	if err := f.checked(binary.LittleEndian.AppendUint32([]byte(magic), applied.ClusterVersion())); err != nil {
		return err
	}
	return f.frame(applied.Append(nil))
}

func (f *frameWriter) frame(payload []byte) error {
	if len(payload) > batch.MaxBytes {
		return fmt.Errorf("a value of about %d bytes is too large for a snapshot", len(payload))
	}
	f.buffer = slices.Grow(f.buffer[:0], s2.MaxEncodedLen(len(payload))+4)
	packed := s2.Encode(f.buffer[:cap(f.buffer)], payload)
	if err := f.checked(binary.LittleEndian.AppendUint32(nil, uint32(len(packed)))); err != nil {
		return err
	}
	return f.checked(packed)
}

// frameReader reads no further than it must, and uses no byte before it is checked.
type frameReader struct {
	r               io.Reader
	sum             uint32
	bytes           int64
	packed, payload []byte
}

// checked reads size bytes and their checksum. It returns what it read, even with an error.
func (f *frameReader) checked(size int) ([]byte, error) {
	f.packed = slices.Grow(f.packed[:0], size+4)[:size+4]
	n, err := io.ReadFull(f.r, f.packed)
	f.bytes += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w after %d bytes; copy it again, or use another", ErrTruncated, f.bytes)
	}
	if err != nil {
		return f.packed[:n], err
	}
	f.sum = crc32.Update(f.sum, castagnoli, f.packed[:size])
	// INVARIANT(snapshot-bytes-are-checked): No byte of a snapshot is used before its checksum has matched.
	if f.sum != binary.LittleEndian.Uint32(f.packed[size:]) {
		err = f.damaged("a checksum fails")
	}
	return f.packed[:size], err
}

func (f *frameReader) damaged(how string) error {
	return fmt.Errorf("%w: %s before byte %d; copy it again, or use another", ErrDamaged, how, f.bytes)
}

func (f *frameReader) start() (applied store.AppliedState, err error) {
	head, err := f.checked(len(magic) + 4)
	if !bytes.HasPrefix([]byte(magic), head[:min(len(head), len(magic))]) {
		return applied, fmt.Errorf("%w: this is not a keyload backup", ErrFormat)
	}
	if err != nil {
		return applied, err
	}
	version := binary.LittleEndian.Uint32(head[len(magic):])
	if version == 0 || version > Version {
		return applied, fmt.Errorf("%w: it has version %d and this keyload reads up to version %d; use the keyload that wrote it", ErrFormat, version, Version)
	}
	header, err := f.frame()
	if err != nil {
		return applied, err
	}
	if applied, err = store.ParseAppliedState(header); err != nil {
		return applied, f.damaged("the header is malformed")
	}
	if version > 1 {
		applied.Version = version
	}
	return applied, nil
}

// frame returns a payload that is valid until the next call.
func (f *frameReader) frame() ([]byte, error) {
	head, err := f.checked(4)
	if err != nil {
		return nil, err
	}
	size := int(binary.LittleEndian.Uint32(head))
	if size > s2.MaxEncodedLen(batch.MaxBytes) {
		return nil, f.damaged("a frame is too long")
	}
	packed, err := f.checked(size)
	if err != nil {
		return nil, err
	}
	if size, err = s2.DecodedLen(packed); err == nil && size <= batch.MaxBytes {
		if f.payload, err = s2.Decode(f.payload[:cap(f.payload)], packed); err == nil {
			return f.payload, nil
		}
	}
	return nil, f.damaged("a frame does not decompress")
}

func (f *frameReader) end() error {
	switch _, err := io.ReadFull(f.r, make([]byte, 1)); {
	case err == nil:
		return fmt.Errorf("%w at byte %d; copy it again, or use another", ErrTrailing, f.bytes)
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}
