package transport

import (
	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
)

// encodeAppend returns the parts of a message, which share the entries' data.
func encodeAppend(req *raft.AppendEntriesRequest) ([][]byte, error) {
	numbers := make([]byte, 0, 32+16*len(req.Entries))
	numbers = varint.Append(numbers, req.Term, req.PrevLogEntry, req.PrevLogTerm, req.LeaderCommitIndex)
	parts := append(make([][]byte, 0, 1+2*len(req.Entries)), numbers)
	for _, entry := range req.Entries {
		// INVARIANT(stubs-stay-home): What stands in for a cut or damaged entry is never sent.
		if entry.Type == stub {
			return nil, errStub
		}
		start := len(numbers)
		numbers = varint.Append(numbers, entry.Term, uint64(entry.Type), uint64(len(entry.Data)))
		parts = append(parts, numbers[start:], entry.Data)
	}
	return parts, nil
}

func decodeAppend(from raft.ServerID, message []byte) (*raft.AppendEntriesRequest, error) {
	f := varint.NewReader(message)
	req := &raft.AppendEntriesRequest{RPCHeader: header(from), Term: f.Number(), PrevLogEntry: f.Number(), PrevLogTerm: f.Number(), LeaderCommitIndex: f.Number()}
	for index := req.PrevLogEntry + 1; f.More(); index++ {
		entry := &raft.Log{Index: index, Term: f.Number(), Type: raft.LogType(f.Number()), Data: f.Bytes()}
		if entry.Type != raft.LogCommand && entry.Type != raft.LogNoop && entry.Type != raft.LogConfiguration {
			return nil, varint.ErrMalformed // Raft would panic.
		}
		req.Entries = append(req.Entries, entry)
	}
	return req, f.End()
}

func encodeAppended(resp *raft.AppendEntriesResponse) []byte {
	return varint.Append(make([]byte, 0, 24), resp.Term, resp.LastLog, varint.Bool(resp.Success), varint.Bool(resp.NoRetryBackoff))
}

func decodeAppended(message []byte, resp *raft.AppendEntriesResponse) error {
	f := varint.NewReader(message)
	*resp = raft.AppendEntriesResponse{Term: f.Number(), LastLog: f.Number(), Success: f.Number() != 0, NoRetryBackoff: f.Number() != 0}
	return f.End()
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

// reach is the last index at which a follower that accepts req is known to match the leader.
func reach(req *raft.AppendEntriesRequest) uint64 { return req.PrevLogEntry + uint64(len(req.Entries)) }
