package layout

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	baseDir = "base/"
	partDir = "part/"
	// Uploads is how many objects one task writes at once.
	Uploads = 4
)

// BaseID names one try at a base. IDs sort by their entry.
type BaseID string

var baseID = regexp.MustCompile(`^\d{20}-[a-z2-7]{8}$`)

// NewBaseID names a base of the state after an entry.
func NewBaseID(index uint64) BaseID {
	return BaseID(fmt.Sprintf("%020d-%s", index, strings.ToLower(rand.Text()[:8])))
}

func (id BaseID) name() string      { return baseDir + string(id) }
func (id BaseID) part(i int) string { return fmt.Sprintf("%s%s-%08d", partDir, id, i) }

// Base describes a snapshot. It is written last, so a base whose upload was killed does not exist.
type Base struct {
	ID BaseID `json:"id"`
	Point
	Taken time.Time `json:"taken"`
	Parts int       `json:"parts"`
	Bytes int64     `json:"bytes"`
	// Recipients are those that it is encrypted to.
	Recipients []string `json:"recipients"`
	// Previous is the base before it, from which the log is whole up to LogEnd. Unless there is a gap
	// between the two, that is this base's own point.
	Previous BaseID `json:"previous"`
	LogEnd   Point  `json:"log_end"`
}

// PutParts stores what write writes, and counts it in the base.
func (d Dir) PutParts(ctx context.Context, base *Base, write func(io.Writer) error) error {
	w := &partWriter{dir: d, base: base}
	w.uploads, w.ctx = errgroup.WithContext(ctx)
	w.uploads.SetLimit(Uploads)
	err := write(w)
	if err == nil {
		w.flush()
	}
	return cmp.Or(w.uploads.Wait(), err)
}

type partWriter struct {
	dir     Dir
	base    *Base
	ctx     context.Context
	uploads *errgroup.Group
	part    []byte
}

func (w *partWriter) Write(p []byte) (int, error) {
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	if len(w.part) >= ObjectBytes {
		w.flush()
		w.part = make([]byte, 0, ObjectBytes+ObjectBytes/8)
	}
	w.part = append(w.part, p...)
	return len(p), nil
}

func (w *partWriter) flush() {
	name, part := w.base.ID.part(w.base.Parts), w.part
	w.base.Parts, w.base.Bytes = w.base.Parts+1, w.base.Bytes+int64(len(part))
	w.uploads.Go(func() error { return w.dir.put(w.ctx, name, part, w.dir.Recipients) })
}

// PutBase makes a base exist, once its parts do.
func (d Dir) PutBase(ctx context.Context, base Base) error {
	return putJSON(ctx, d, base.ID.name(), base)
}

// ReadParts gives use the snapshot of a base, and tells progress the size of each part.
func (d Dir) ReadParts(ctx context.Context, base Base, progress func(bytes int), use func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return use(&partReader{next: d.fetch(ctx, base.Parts, base.ID.part), left: base.Parts, progress: progress})
}

type partReader struct {
	next     func() ([]byte, error)
	left     int
	progress func(int)
	part     bytes.Reader
}

func (r *partReader) Read(p []byte) (int, error) {
	if r.part.Len() == 0 && r.left > 0 {
		r.left--
		part, err := r.next()
		if err != nil {
			return 0, err
		}
		r.part.Reset(part)
		r.progress(len(part))
	}
	return r.part.Read(p)
}

// BaseIDs lists the bases, oldest first.
func (d Dir) BaseIDs(ctx context.Context) (ids []BaseID, err error) {
	err = d.list(ctx, baseDir, "", func(name string, _ int64) bool {
		if baseID.MatchString(name) {
			ids = append(ids, BaseID(name))
		}
		return true
	})
	return ids, err
}

// Base fails with a Damage if there is none.
func (d Dir) Base(ctx context.Context, id BaseID) (Base, error) {
	return getJSON[Base](ctx, d, id.name())
}

// CheckParts names the first part that a listing lacks, in a Damage.
func (d Dir) CheckParts(ctx context.Context, base Base) error {
	found := 0
	err := d.list(ctx, partDir, string(base.ID), func(name string, _ int64) bool {
		if partDir+name == base.ID.part(found) {
			found++
		}
		return found < base.Parts && strings.HasPrefix(name, string(base.ID))
	})
	if err == nil && found < base.Parts {
		return d.damage(base.ID.part(found), missing)
	}
	return err
}
