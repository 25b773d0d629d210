package layout

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/keyload/keyload/archive/internal/bucket"
)

// deleteBatch is the most that S3 deletes in one request.
const deleteBatch = 1000

// DeleteBefore removes what only the states before a base need. So it does with the parts of uploads
// that were killed, if they were begun before the newest base.
func (d Dir) DeleteBefore(ctx context.Context, oldest Base, newest BaseID) error {
	// A base goes before all that it needs, so that none is listed that cannot be restored.
	if err := d.deleteWhere(ctx, baseDir, func(name string) (bool, bool) { return BaseID(name) < oldest.ID, true }); err != nil {
		return err
	}
	kept, err := d.BaseIDs(ctx)
	if err != nil {
		return err
	}
	err = d.deleteWhere(ctx, partDir, func(name string) (goes, more bool) {
		id := BaseID(name[:max(strings.LastIndexByte(name, '-'), 0)])
		return baseID.MatchString(string(id)) && id < newest && !slices.Contains(kept, id), true
	})
	if err != nil {
		return err
	}
	return d.deleteLog(ctx, oldest.Index)
}

func (d Dir) deleteLog(ctx context.Context, through uint64) error {
	return d.deleteWhere(ctx, logDir, func(name string) (goes, more bool) {
		s, ok := parseSpan(name)
		return ok && s.Last <= through, !ok || s.Last <= through
	})
}

// DeleteAll removes the incarnation.
func (d Dir) DeleteAll(ctx context.Context) error {
	const afterAll = "~"
	if err := d.DeleteBefore(ctx, Base{ID: afterAll, Point: Point{Index: math.MaxUint64}}, afterAll); err != nil {
		return err
	}
	return d.delete(ctx, d.path(headName))
}

func (d Dir) deleteWhere(ctx context.Context, dir string, judge func(name string) (goes, more bool)) (err error) {
	var batch []string
	listed := d.list(ctx, dir, "", func(name string, _ int64) bool {
		goes, more := judge(name)
		if goes {
			batch = append(batch, d.path(dir+name))
		}
		if len(batch) == deleteBatch {
			batch, err = nil, d.delete(ctx, batch...)
		}
		return more && err == nil
	})
	if err != nil {
		return err
	} else if listed != nil {
		return listed
	}
	return d.delete(ctx, batch...)
}

func (d Dir) delete(ctx context.Context, paths ...string) error {
	return bucket.Retry(ctx, d.Patience, func() error { return d.Bucket.Delete(ctx, paths...) })
}
