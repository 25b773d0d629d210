package source

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Truncation says which events of a stream KurrentDB no longer shows, though $all may hold them.
// It is a tombstone, or one version of the stream's metadata, which replaces the versions before it.
type Truncation struct {
	Tombstone bool
	Version   uint64
	// Zero means no limit. MaxAge is in seconds.
	Before, MaxCount, MaxAge int64
}

// Merge returns what holds once the source has both t and a record that follows it in the dump.
func (t Truncation) Merge(next Truncation) Truncation {
	if t.Tombstone || !next.Tombstone && next.Version < t.Version {
		return t
	}
	return next
}

// A Position is what decides whether an event is still shown.
type Position struct {
	Number             uint64
	Time               int64 // in Unix microseconds
	HasNumber, HasTime bool
}

// Hides applies the rules by which KurrentDB reads a stream whose last event has the number last.
//
// INVARIANT(import-honours-deletion): What the source has deleted, truncated or let expire is not imported.
func (t Truncation) Hides(event Position, last uint64, now time.Time) (bool, error) {
	switch {
	case t.Tombstone, t.Before == math.MaxInt64:
		return true, nil
	case (t.Before > 0 || t.MaxCount > 0) && !event.HasNumber:
		return false, errors.New("the event has no number, which its stream's $tb or $maxCount needs; dump it with its eventNumber or revision")
	case t.Before > 0 && event.Number < uint64(t.Before), t.MaxCount > 0 && last-event.Number >= uint64(t.MaxCount):
		return true, nil
	case t.MaxAge > 0 && !event.HasTime:
		return false, errors.New("the event has no time, which its stream's $maxAge needs; dump it with updated or created")
	}
	return t.MaxAge > 0 && now.Sub(time.UnixMicro(event.Time)).Seconds() > float64(t.MaxAge), nil
}

// setTruncation reads an event of a metadata stream. Like the server, it takes metadata that is
// malformed for none.
func (r *Record) setTruncation(k *kurrentRecord) error {
	r.Stream, r.Truncation = strings.TrimPrefix(r.Stream, "$$"), &Truncation{}
	if r.Number != nil {
		r.Truncation.Version, r.Number = *r.Number, nil
	}
	text := k.Data
	switch raw, isBytes := nodeBytes(text); {
	case text == nil && (k.IsJSON == nil || *k.IsJSON):
		r.Truncation = nil
		return errors.New("the stream's metadata is not in the dump, and may say that events were deleted; read the feed with ?embed=body")
	case isBytes:
		text = raw
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(bytes.TrimPrefix(unquoted(text), byteOrderMark), &members, anyLegalJSON) != nil {
		return nil
	}
	t := *r.Truncation
	for name, limit := range map[string]*int64{"$tb": &t.Before, "$maxCount": &t.MaxCount, "$maxAge": &t.MaxAge} {
		value, present := members[name]
		n, err := strconv.ParseInt(string(value), 10, 64)
		// JavaScript rounds the $tb of a deleted stream up, past 64 bits.
		if rounded := errors.Is(err, strconv.ErrRange) && k.Data.Kind() == '{'; present && err != nil && !rounded {
			return nil
		}
		*limit = n
	}
	r.Truncation = &t
	return nil
}
