package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
)

// noTime ends each record. The format has a place for the time of the append, which is not used.
var noTime, _ = time.Time{}.MarshalBinary()

// encodeRecord gives an entry as a segment holds it.
func encodeRecord(entry *raft.Log) []byte {
	record := varint.Append(make([]byte, 0, 48+len(entry.Data)), entry.Index, entry.Term, uint64(entry.Type))
	return append(varint.AppendBytes(varint.AppendBytes(record, entry.Data), checksum(entry)), noTime...)
}

// decodeRecord returns an entry that shares the record's bytes.
func decodeRecord(index uint64, record []byte) (raft.Log, error) {
	r := varint.NewReader(record)
	entry := raft.Log{Index: r.Number(), Term: r.Number(), Type: raft.LogType(r.Number()), Data: r.Bytes()}
	// INVARIANT(log-entries-are-checked): A damaged entry is never applied or sent.
	if entry.Index != index || !bytes.Equal(r.Bytes(), checksum(&entry)) {
		return raft.Log{}, errors.New("wrong checksum")
	}
	return entry, nil
}

func checksum(entry *raft.Log) []byte {
	head := make([]byte, 0, 17)
	head = append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(head, entry.Index), entry.Term), byte(entry.Type))
	return binary.BigEndian.AppendUint32(head[:0], crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, entry.Data))
}
