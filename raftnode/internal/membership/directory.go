package membership

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
)

const (
	// FreshFor is how long a report counts as current.
	FreshFor = time.Second
	// LostAfter is how long a member may be silent before it is reported, and waits for it end.
	LostAfter = 5 * time.Second
)

// Self is what stays the same about a node while it runs.
type Self struct {
	ID raft.ServerID
	// Addr, GRPC and HTTP are its advertised addresses.
	Addr       string `json:"Raft"`
	GRPC, HTTP string
	// Release names its keyload, and MaxVersion is the newest version of a cluster that it can run.
	Release    string `json:"Version"`
	MaxVersion uint32 `json:"Format"`
}

// Report is what nodes tell each other about themselves, a few times a second and outside the log.
// Members of different releases exchange it, so its names in JSON never change.
type Report struct {
	Self
	// Cluster is the cluster that the node is in or, while it is Empty, means to be in.
	Cluster string
	Empty   bool
	Term    uint64
	// Leader is who the node believes to lead.
	Leader  peer.Target
	Applied uint64
	// Members is the configuration that the node has applied, at ConfigIndex.
	Members     List
	ConfigIndex uint64
	Clock       int64
	Storage
	// Diverged is the entry that the node decided otherwise than other members, or 0.
	Diverged uint64 `json:",omitzero"`
	// Archive is nil unless the node archives whenever it leads.
	Archive *ArchiveProgress `json:",omitzero"`
}

// ArchiveProgress is what the leader says about the copy that it keeps of the log. Times are in nanoseconds.
type ArchiveProgress struct {
	// Sent is the last entry that the log need not keep for the archive.
	Sent uint64
	// Index, Position and Time are those of the last state that can be restored, or 0.
	Index, Position uint64
	Time            int64
	// Base is when the newest base was taken, and Gap when the last gap was found, or 0.
	Base, Gap int64
	// Error says why the archive fails, if it does.
	Error string
}

// Storage is how a node's disk is doing.
type Storage struct {
	LowDisk bool
	// OldestErase is the time of the oldest erase whose bytes may still be on the disk, or 0.
	OldestErase int64 `json:",omitzero"`
	// SnapshotRefused says why the node cannot take the snapshot that it needs, if it cannot.
	SnapshotRefused string `json:",omitzero"`
}

// Heard is a report and when it came.
type Heard struct {
	Report
	at time.Time
}

// Age is the time since the report came.
func (h *Heard) Age() time.Duration { return time.Since(h.at) }

// Fresh reports whether it still counts as current.
func (h *Heard) Fresh() bool { return h.Age() < FreshFor }

// wall is what the node's wall clock reads now, less the time that the report took.
func (h *Heard) wall() int64 { return h.Clock + int64(h.Age()) }

// Directory holds the last report of each node. Its zero value is ready for use.
type Directory struct {
	mu      sync.RWMutex
	reports map[raft.ServerID]*Heard
	// answered holds who last answered at an address that was dialled without an ID.
	answered map[string]*Heard
}

// Get returns a node's last report, however old.
func (d *Directory) Get(id raft.ServerID) (*Heard, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	h, ok := d.reports[id]
	return h, ok
}

func (d *Directory) at(addr string) (*Heard, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	h, ok := d.answered[addr]
	return h, ok && h.Fresh()
}

func (d *Directory) fresh() []*Heard {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(d.reports)), func(h *Heard) bool { return !h.Fresh() })
}

// Put files a report that has just come, also under the address that was dialled for it, if any.
func (d *Directory) Put(r Report, dialled string) {
	h := &Heard{r, time.Now()}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reports == nil {
		d.reports, d.answered = map[raft.ServerID]*Heard{}, map[string]*Heard{}
	}
	d.reports[r.ID] = h
	if dialled != "" {
		d.answered[dialled] = h
	}
}

// Prune forgets the nodes that are neither members nor lately heard.
func (d *Directory) Prune(members List) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.reports, func(id raft.ServerID, h *Heard) bool {
		_, member := members.find(id)
		return !member && h.Age() > time.Minute
	})
}
