package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/keyload/keyload/archive/internal/bucket"
	"github.com/keyload/keyload/archive/internal/layout"
)

// readPatience is how long a reader tries again to reach a store that fails.
const readPatience = 10 * time.Second

// Point is a state that can be restored.
type Point = layout.Point

// A Reader lists, verifies and restores an archive. It changes nothing there.
type Reader struct {
	// Progress, unless nil, is told how many bytes of each stage of the work are done.
	Progress func(stage string, done, total int64)
	store    layout.Store
}

// IsLocation tells where an archive could be from the name of a backup's file.
func IsLocation(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir() || err != nil && strings.Contains(name, "://")
}

// Open takes the files of the age identities that an encrypted archive needs. The caller closes the reader.
func Open(url string, identityFiles ...string) (r *Reader, err error) {
	r = &Reader{store: layout.Store{Patience: readPatience}}
	for _, name := range identityFiles {
		file, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("--identity: %w", err)
		}
		identities, err := age.ParseIdentities(file)
		if _ = file.Close(); err != nil {
			return nil, fmt.Errorf("%s is not a file of age identities, such as age-keygen writes", name)
		}
		r.store.Identities = append(r.store.Identities, identities...)
	}
	if r.store.Bucket, err = bucket.Open(url, false); err != nil {
		return nil, err
	}
	return r, nil
}

// Close ends the reader's connections.
func (r *Reader) Close() { r.store.Bucket.Close() }

// histories returns those of all incarnations, in the order in which they began.
func (r *Reader) histories(ctx context.Context) (all []*layout.History, err error) {
	dirs, err := r.store.Dirs(ctx)
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		h, err := dir.History(ctx)
		if err != nil {
			return nil, err
		}
		if h.HeadDamage == nil || len(h.Bases) > 0 || len(h.BaseDamage) > 0 { // An empty folder is none.
			all = append(all, h)
		}
	}
	if len(all) == 0 {
		return nil, errors.New("there is no archive here; give the URL that the cluster has as --archive")
	}
	slices.SortFunc(all, func(a, b *layout.History) int { return a.Head.Began.Compare(b.Head.Began) })
	return all, nil
}

func named(all []*layout.History, incarnation string) (*layout.History, error) {
	i := slices.IndexFunc(all, func(h *layout.History) bool { return h.Incarnation == incarnation })
	if i < 0 {
		return nil, fmt.Errorf("the archive has no incarnation %q; `keyload backup list` shows those that it has", incarnation)
	}
	return all[i], nil
}

// Listing is what an archive can restore.
type Listing struct {
	Incarnations []Incarnation `json:"incarnations"`
}

// Incarnation is the history of one life of a cluster.
type Incarnation struct {
	Name string `json:"incarnation"`
	// Parent is the incarnation that it was restored from, if any.
	Parent string `json:"parent,omitempty"`
	// Ranges are in order, with a gap or damage between any two.
	Ranges []Range `json:"ranges"`
	// Damage names the objects that a listing shows to be lacking.
	Damage []string `json:"damage,omitempty"`
}

// Range holds states of which each can be restored.
type Range struct {
	From  Point `json:"from"`
	To    Point `json:"to"`
	Bases int   `json:"bases"`
	Bytes int64 `json:"bytes"`
	// Encrypted says that one of its bases is.
	Encrypted bool `json:"encrypted"`
}

// List needs no identity, and reads no data.
func (r *Reader) List(ctx context.Context) (listing Listing, err error) {
	all, err := r.histories(ctx)
	if err != nil {
		return listing, err
	}
	for _, h := range all {
		incarnation, err := describe(ctx, h)
		if err != nil {
			return listing, err
		}
		listing.Incarnations = append(listing.Incarnations, incarnation)
	}
	return listing, nil
}

func describe(ctx context.Context, h *layout.History) (Incarnation, error) {
	found := Incarnation{Name: h.Incarnation, Ranges: []Range{}}
	if lineage := h.Head.Lineage; len(lineage) > 1 {
		found.Parent = lineage[len(lineage)-2]
	}
	damage := notes(nil)
	damage.add(h.HeadDamage)
	damage.add(h.BaseDamage...)
	var reach uint64
	for _, base := range h.Bases {
		if err := h.CheckParts(ctx, base); layout.IsDamage(err) {
			damage.add(err)
			continue
		} else if err != nil {
			return found, err
		}
		if base.Index > reach {
			var lacking error
			reach, lacking = h.Reach(base.Index)
			damage.add(lacking)
			found.Ranges = append(found.Ranges, Range{From: base.Point, To: lastKnown(h, base, reach), Bytes: h.LogBytes(base.Index, reach)})
		}
		last := &found.Ranges[len(found.Ranges)-1]
		last.Bases, last.Bytes, last.Encrypted = last.Bases+1, last.Bytes+base.Bytes, last.Encrypted || len(base.Recipients) > 0
	}
	found.Damage = damage
	return found, nil
}

// lastKnown is the last point up to an entry whose position the descriptions have.
func lastKnown(h *layout.History, from layout.Base, reach uint64) Point {
	points := []Point{from.Point, h.Head.End}
	for _, base := range h.Bases {
		points = append(points, base.Point, base.LogEnd)
	}
	points = slices.DeleteFunc(points, func(p Point) bool { return p.Index > reach })
	return slices.MaxFunc(points, func(a, b Point) int { return cmp.Compare(a.Index, b.Index) })
}

// notes are findings for the operator, each once.
type notes []string

func (n *notes) add(findings ...error) {
	for _, finding := range findings {
		if finding != nil && !slices.Contains(*n, finding.Error()) {
			*n = append(*n, finding.Error())
		}
	}
}

func show(p Point) string {
	return fmt.Sprintf("position %d (%s)", p.Position, p.Time.UTC().Format(time.RFC3339Nano))
}
