package archive

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/snapshot"
)

// Verification is what a replay of one incarnation has found.
type Verification struct {
	Incarnation string `json:"incarnation"`
	// Entries were replayed, and the states that they led to were compared with that many bases.
	Entries       uint64 `json:"entries"`
	ComparedBases int    `json:"compared_bases"`
	// End is the last state, and Digest what cluster/verify showed of it.
	End    Point  `json:"end"`
	Digest string `json:"digest"`
	Gaps   []Gap  `json:"gaps,omitempty"`
	// Damage is empty if the archive is whole.
	Damage []string `json:"damage,omitempty"`
}

// Gap is history that the archive lacks. The states at its two ends can be restored.
type Gap struct {
	From Point `json:"from"`
	To   Point `json:"to"`
}

func (g Gap) String() string { return fmt.Sprintf("between %s and %s", show(g.From), show(g.To)) }

// Verify replays an incarnation, or without a name each, in the temporary folder. Damage is no error.
func (r *Reader) Verify(ctx context.Context, incarnation string) (found []Verification, err error) {
	all, err := r.histories(ctx)
	if err != nil {
		return nil, err
	}
	if incarnation != "" {
		h, err := named(all, incarnation)
		if err != nil {
			return nil, err
		}
		all = []*layout.History{h}
	}
	for _, h := range all {
		v, err := r.verify(ctx, h)
		if err != nil {
			return nil, err
		}
		found = append(found, v)
	}
	return found, nil
}

func (r *Reader) verify(ctx context.Context, h *layout.History) (v Verification, err error) {
	var damage notes
	damage.add(h.HeadDamage)
	damage.add(h.BaseDamage...)
	if v.Incarnation = h.Incarnation; len(h.Bases) == 0 {
		damage.add(errors.New("it has no base, so nothing can be restored from it"))
		v.Damage = damage
		return v, nil
	}
	replay := &replay{history: h, found: &damage, meter: meter{report: r.Progress, stage: "Verifying " + h.Incarnation, total: bytesFrom(h, h.Bases[0])}}
	defer replay.close()
	basesAt := map[uint64][]layout.Base{}
	for _, base := range h.Bases[1:] {
		basesAt[base.Index], replay.meter.total = append(basesAt[base.Index], base), replay.meter.total+base.Bytes
	}
	compare := func(index uint64, source layout.BaseID) error {
		for _, base := range basesAt[index] {
			if base.ID == source {
				continue
			} else if err := replay.compare(ctx, base); err != nil {
				return err
			}
			v.ComparedBases++
		}
		return nil
	}
	agreed := true
	err = replay.tour(ctx, h.Bases, tour{
		loaded: func(base layout.Base) error {
			agreed = true
			return compare(base.Index, base.ID)
		},
		applied: func(entry logentry.Applied, agrees bool) error {
			if v.Entries++; agreed && !agrees { // The later ones follow from the first.
				agreed = false
				damage.add(replay.disagreement(entry))
			}
			return compare(entry.Index, "")
		},
		skipped: func(from, to Point) { v.Gaps = append(v.Gaps, Gap{from, to}) },
	})
	if v.Damage = damage; err != nil || replay.store == nil {
		return v, err
	}
	if v.End, err = replay.point(); err != nil {
		return v, err
	}
	digest, err := replay.digest()
	v.Digest = hex.EncodeToString(digest[:])
	return v, err
}

func (r *replay) digest() ([32]byte, error) {
	view, err := r.store.View()
	if err != nil {
		return [32]byte{}, err
	}
	defer view.Close()
	return snapshot.Digest(view)
}

// compare notes if a base is damaged, or is not the state that the replay has come to.
func (r *replay) compare(ctx context.Context, base layout.Base) error {
	var stored [32]byte
	err := r.history.ReadParts(ctx, base, r.meter.add, func(parts io.Reader) (err error) {
		stored, err = snapshot.ReadDigest(parts)
		return err
	})
	if layout.IsDamage(err) {
		r.found.add(err)
		return nil
	} else if err != nil {
		return err
	}
	replayed, err := r.digest()
	// INVARIANT(verify-compares-bases): The log leads from each base to exactly the next.
	if err == nil && replayed != stored {
		r.found.add(fmt.Errorf("the base %s has the digest %x, but the entries before it lead to %x", base.ID, stored, replayed))
	}
	return err
}
