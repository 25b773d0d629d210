package raftnode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// ArchiveProgress is what the leader says about the copy that it keeps of the log.
type ArchiveProgress = membership.ArchiveProgress

// ErrCut means that an entry has left this node's log.
var ErrCut = errors.New("the log no longer has the entry")

// archiveTracker knows how far the archive has come, so that every member keeps the entries that it
// would have to send as the next leader.
type archiveTracker struct {
	cluster *membership.Cluster
	enabled bool

	mu       sync.Mutex
	progress ArchiveProgress
}

// report returns nil if this node would not archive.
func (a *archiveTracker) report() *ArchiveProgress {
	if !a.enabled {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return new(a.progress)
}

// followLeader takes over what the leader last said.
func (a *archiveTracker) followLeader() {
	a.mu.Lock()
	defer a.mu.Unlock()
	id := a.cluster.Leader().ID
	switch leader, heard := a.cluster.Directory.Get(id); {
	case !heard || id == a.cluster.ID:
	case leader.Archive == nil:
		a.progress.Error = fmt.Sprintf("the leader, %s, runs without --archive; give it to every member", peer.Name(id))
	case leader.Archive.Sent == 0: // It has just started, and knows less.
		a.progress.Error = leader.Archive.Error
	default:
		a.progress = *leader.Archive
	}
}

// sent is the last entry that the archive has no more need of.
func (a *archiveTracker) sent() uint64 {
	if p := a.report(); p != nil {
		return p.Sent
	}
	return ^uint64(0)
}

// awaits reports whether an archive that works has yet to be sent an entry.
func (a *archiveTracker) awaits(index uint64) bool {
	p := a.report()
	return p != nil && p.Error == "" && p.Sent < index
}

// Leading returns a context that lasts while this node leads, once it has applied all that earlier leaders committed.
func (n *Node) Leading() (context.Context, bool) {
	view := n.cluster.Leader()
	return view.Context, view.ID == n.cluster.ID && view.Context.Err() == nil && n.cluster.Established(view)
}

// AppliedIndex is that of the last entry that Applied can return.
func (n *Node) AppliedIndex() uint64 { return n.replica.Index.Load() }

// Applied returns an entry that this node has applied, or ErrCut. Its data is read-only.
func (n *Node) Applied(index uint64) (logentry.Applied, error) {
	entry, err := n.log.Entry(index)
	past := n.log.Stable().Get()
	// INVARIANT(only-committed-is-archived): The archive gets no entry that a leader could still overrule.
	if index > n.AppliedIndex() {
		return logentry.Applied{}, fmt.Errorf("entry %d is not applied", index)
	} else if err != nil || index <= past.Installed {
		return logentry.Applied{}, ErrCut // Any other failure has stopped the node.
	}
	applied := logentry.Applied{Index: index, Term: entry.Term, Type: uint8(entry.Type), Data: entry.Data}
	// INVARIANT(archive-keeps-skips): A command that the cluster skipped is skipped in a restore too.
	applied.Skipped = replica.SkippedIn(index, past)
	if known := n.replica.Checksums.Between(index, index+1); len(known.Sums) == 1 {
		applied.Checksum = known.Sums[0]
	}
	return applied, nil
}

// NoteArchived changes what this node, as the leader, tells the others about the archive.
func (n *Node) NoteArchived(change func(*ArchiveProgress)) {
	n.archive.mu.Lock()
	defer n.archive.mu.Unlock()
	change(&n.archive.progress)
}

// ArchiveStatus is the archive as one node finds it.
type ArchiveStatus struct {
	ArchiveProgress
	// Lag is the age of the oldest entry that could not be restored from the archive, or 0.
	Lag time.Duration
}

// Archive returns nil if neither this node nor the leader archives.
func (n *Node) Archive() *ArchiveStatus {
	n.archive.followLeader()
	progress := n.archive.report()
	if leader, heard := n.cluster.Directory.Get(n.cluster.Leader().ID); progress == nil && heard {
		progress = leader.Archive
	}
	if progress == nil {
		return nil
	}
	return &ArchiveStatus{*progress, max(n.unarchivedFor(progress), 0)}
}

func (n *Node) unarchivedFor(p *ArchiveProgress) time.Duration {
	if p.Index == 0 {
		return n.cluster.Clock.Uptime()
	}
	for index := p.Index + 1; index <= n.AppliedIndex(); index++ {
		entry, err := n.log.Entry(index)
		if err != nil {
			return time.Duration(n.cluster.Clock.Now() - p.Time)
		} else if stamped := replica.TimeOf(&entry); stamped != 0 {
			return time.Duration(n.cluster.Clock.Now() - stamped)
		}
	}
	return 0
}
