package membership

import (
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
)

// List is the members of a Raft configuration. It is read-only.
type List []raft.Server

// Voter returns a member that votes.
func Voter(id raft.ServerID, addr string) raft.Server {
	return raft.Server{Suffrage: raft.Voter, ID: id, Address: serverAddress(id, addr)}
}

// serverAddress makes an address unique to one ID. Raft refuses two members at one address, which
// is what a cluster has for a while when addresses change hands.
func serverAddress(id raft.ServerID, addr string) raft.ServerAddress {
	return raft.ServerAddress(string(id) + "@" + addr)
}

// Addr returns a member's host:port.
func Addr(s raft.Server) string { return strings.TrimPrefix(string(s.Address), string(s.ID)+"@") }

func decodeList(encoded []byte) List {
	if len(encoded) == 0 {
		return nil
	}
	return raft.DecodeConfiguration(encoded).Servers
}

// Encode gives the data of a configuration entry.
func (l List) Encode() []byte { return raft.EncodeConfiguration(raft.Configuration{Servers: l}) }

func (l List) find(id raft.ServerID) (raft.Server, bool) {
	if i := slices.IndexFunc(l, func(s raft.Server) bool { return s.ID == id }); i >= 0 {
		return l[i], true
	}
	return raft.Server{}, false
}

func (l List) named(name string) (raft.ServerID, bool) {
	if i := slices.IndexFunc(l, func(s raft.Server) bool { return peer.Name(s.ID) == name }); i >= 0 {
		return l[i].ID, true
	}
	return "", false
}

func (l List) votes(id raft.ServerID) bool {
	s, ok := l.find(id)
	return ok && s.Suffrage == raft.Voter
}

// Voters returns IDs that the caller owns.
func (l List) Voters() []raft.ServerID {
	ids := make([]raft.ServerID, 0, len(l))
	for _, s := range l {
		if s.Suffrage == raft.Voter {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// ByName returns the members in the order of their names.
func (l List) ByName() List {
	return slices.SortedFunc(slices.Values(l), func(a, b raft.Server) int { return strings.Compare(peer.Name(a.ID), peer.Name(b.ID)) })
}

// Each runs visit for all members at once, and waits for them.
func (l List) Each(visit func(i int, id raft.ServerID)) {
	var visits sync.WaitGroup
	for i, s := range l {
		visits.Go(func() { visit(i, s.ID) })
	}
	visits.Wait()
}

// Quorum is the size of a majority of the voters.
func Quorum(voters []raft.ServerID) int { return len(voters)/2 + 1 }
