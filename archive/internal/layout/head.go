package layout

import (
	"context"
	"time"
)

const headName = "head"

// Point is the state after one entry of the log.
type Point struct {
	Index    uint64    `json:"index"`
	Position uint64    `json:"position"`
	Time     time.Time `json:"time"`
}

// Head says how far an incarnation's archive reaches, so that the loss of its last objects shows. It is
// written before all of the incarnation's other objects, and again after those that it counts on.
type Head struct {
	// Lineage has the cluster's incarnations, oldest first and this one last. RestoredAt has the
	// position that each of the last ones began at.
	Lineage    []string `json:"lineage"`
	RestoredAt []uint64 `json:"restored_at"`
	// Began is when the first head was written. Until Seen, the cluster committed nothing after End.
	Began time.Time `json:"began"`
	Seen  time.Time `json:"seen"`

	// End can be restored from Newest, and Oldest has not expired. All are zero until there is a base.
	End    Point  `json:"end"`
	Newest Base   `json:"newest"`
	Oldest BaseID `json:"oldest"`
	// EndSum is the hash of End's entry, unless the base alone holds that.
	EndSum uint64 `json:"end_sum"`
	// LogBytes counts the entries since Newest.
	LogBytes int64 `json:"log_bytes"`
	// Gap is when the last gap was found.
	Gap time.Time `json:"gap,omitzero"`
}

// Head fails with a Damage if there is none.
func (d Dir) Head(ctx context.Context) (Head, error) { return getJSON[Head](ctx, d, headName) }

// PutHead replaces the head.
func (d Dir) PutHead(ctx context.Context, h Head) error { return putJSON(ctx, d, headName, h) }
