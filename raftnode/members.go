package raftnode

import (
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/peer"
)

// members is the list of a Raft configuration.
type members []raft.Server

// configuration is a committed list of members.
type configuration struct {
	index uint64
	members
}

func decodeMembers(encoded []byte) members {
	if len(encoded) == 0 {
		return nil
	}
	return raft.DecodeConfiguration(encoded).Servers
}

// members returns the latest list in the log, which may not be committed.
func (n *Node) members() members { return n.raft.GetConfiguration().Configuration().Servers }

func (m members) find(id raft.ServerID) (raft.Server, bool) {
	if i := slices.IndexFunc(m, func(s raft.Server) bool { return s.ID == id }); i >= 0 {
		return m[i], true
	}
	return raft.Server{}, false
}

func (m members) named(name string) (raft.ServerID, bool) {
	if i := slices.IndexFunc(m, func(s raft.Server) bool { return nameOf(s.ID) == name }); i >= 0 {
		return m[i].ID, true
	}
	return "", false
}

func (m members) votes(id raft.ServerID) bool {
	s, ok := m.find(id)
	return ok && s.Suffrage == raft.Voter
}

func (m members) voters() []raft.ServerID {
	ids := make([]raft.ServerID, 0, len(m))
	for _, s := range m {
		if s.Suffrage == raft.Voter {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

func (m members) byName() members {
	return slices.SortedFunc(slices.Values(m), func(a, b raft.Server) int { return strings.Compare(nameOf(a.ID), nameOf(b.ID)) })
}

func quorum(voters []raft.ServerID) int { return len(voters)/2 + 1 }

// serverAddress makes an address unique to one ID. Raft refuses two members at one address, which
// is what a cluster has for a while when addresses change hands.
func serverAddress(id raft.ServerID, addr string) raft.ServerAddress {
	return raft.ServerAddress(string(id) + "@" + addr)
}

func addrOf(s raft.Server) string { return strings.TrimPrefix(string(s.Address), string(s.ID)+"@") }

func voter(id raft.ServerID, addr string) raft.Server {
	return raft.Server{Suffrage: raft.Voter, ID: id, Address: serverAddress(id, addr)}
}

// locate prefers where a node last said it is to where the configuration has it: a node that has
// moved may be needed to commit that it has.
func (n *Node) locate(id raft.ServerID) peer.Target {
	if h, ok := n.roster.get(id); ok {
		return peer.Target{ID: string(id), Addr: h.Raft}
	}
	s, _ := n.members().find(id)
	return peer.Target{ID: string(id), Addr: addrOf(s)}
}

func (n *Node) describe(s raft.Server) Member {
	m := Member{Name: nameOf(s.ID), Voter: s.Suffrage == raft.Voter}
	if s.ID == n.id {
		m.Raft, m.GRPC, m.HTTP, m.Version = n.cfg.Advertise, n.cfg.GRPC, n.cfg.HTTP, n.cfg.Version
	} else if h, ok := n.roster.get(s.ID); ok {
		m.Raft, m.GRPC, m.HTTP, m.Version = h.Raft, h.GRPC, h.HTTP, h.Version
	} else {
		m.Raft = n.locate(s.ID).Addr
	}
	return m
}
