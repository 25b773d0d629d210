package delivery

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Finished is the state of an item that has no row any more.
const Finished = "finished"

var (
	stateNames = []string{leasequeue.Ready: "ready", leasequeue.Scheduled: "scheduled", leasequeue.Leased: "leased", leasequeue.Dead: "dead", leasequeue.Blocked: "blocked"}
	causeNames = []string{leasequeue.Failed: "failed", leasequeue.Lapsed: "lapsed", leasequeue.Expired: "expired"}
	causeTexts = []string{leasequeue.Failed: "given up with no reason", leasequeue.Lapsed: "the last lease lapsed", leasequeue.Expired: "expired"}
)

func StateNamed(name string) leasequeue.State {
	return leasequeue.State(slices.Index(stateNames, name))
}

// Standing is how an item stands.
type Standing struct {
	State leasequeue.State
	Error string
	// Died and Cause are set if it is dead.
	Died  *timestamppb.Timestamp
	Cause string
	// Blocker is the row that it waits behind, if it is blocked.
	Blocker *leasequeue.Row
}

func (s Standing) StateName() string { return stateNames[s.State] }

// StandingOf explains a row.
func StandingOf(v *kernel.View, t Table, row *leasequeue.Row) Standing {
	text, err := t.LastError(row)
	v.Fail(err)
	s := Standing{State: row.State(t.Now()), Error: text}
	died, cause := row.Death()
	switch dead := s.State == leasequeue.Dead; {
	case !v.Follows(rule.StuckWorkExplained):
		if row.Expired(t.Now()) {
			cause = leasequeue.Expired
		}
		if dead {
			s.Error = cmp.Or(text, causeTexts[cause])
		}
	case dead:
		s.Died, s.Cause, s.Error = kernel.Timestamp(died), causeNames[cause], cmp.Or(text, causeTexts[cause])
		if text != "" && cause != leasequeue.Failed {
			s.Error = causeTexts[cause] + "; the last error was: " + text
		}
	default:
		s.Blocker, err = t.Blocker(row)
		if v.Fail(err); s.Blocker != nil {
			s.State = leasequeue.Blocked
		}
	}
	return s
}

// FailedAttempts returns a row's last few, the latest first.
func FailedAttempts(v *kernel.View, t Table, row *leasequeue.Row) (shown []*commands.FailedAttempt) {
	attempts, err := t.FailedAttempts(row)
	v.Fail(err)
	for _, a := range attempts {
		failed := &commands.FailedAttempt{Attempt: a.Attempt, Error: a.Error}
		if a.Time != 0 {
			failed.Time = kernel.Timestamp(a.Time)
		}
		if a.Lapsed {
			failed.Error = "the lease lapsed"
		}
		shown = append(shown, failed)
	}
	return shown
}

// Tally counts the items of a table. It also reports whether the count of the blocked is an estimate.
func Tally(v *kernel.View, t Table) (tally *commands.Tally, estimated bool) {
	c, err := t.Count()
	v.Fail(err)
	oldest := t.Now()
	if c[leasequeue.Ready] > 0 {
		oldest, err = t.OldestReady()
		v.Fail(err)
	}
	v.Work, t.Work = v.Work+t.Work, 0
	blocked, exact, err := t.CountBlocked(c)
	v.Fail(err)
	v.Work += t.Work
	return &commands.Tally{
		Ready: c[leasequeue.Ready], Scheduled: c[leasequeue.Scheduled], Leased: c[leasequeue.Leased], Dead: c[leasequeue.Dead],
		Blocked: blocked, Oldest: Duration(t.Now() - oldest),
	}, !exact
}

// A Listing is one page of the items in a state.
type Listing struct {
	// From is where it starts.
	From leasequeue.Position

	view            *kernel.View
	table           Table
	state           leasequeue.State
	key             string
	subject         kernel.Key
	left, bytesLeft int
}

// NewListing takes no ordering key for all.
func NewListing(v *kernel.View, t Table, state leasequeue.State, orderingKey string, limit uint32, cursor string) (*Listing, error) {
	l := &Listing{
		view: v, table: t, state: state, key: orderingKey, subject: slices.Clip(t.prefix).Number(uint64(state)).Last(orderingKey),
		left: cmp.Or(int(limit), commands.DefaultPageItems), bytesLeft: kernel.MaxItemBytes,
	}
	if cursor != "" {
		c, err := v.OpenCursor(l.subject, cursor)
		if err != nil {
			return nil, err
		}
		l.From = leasequeue.Position{Time: int64(c.Low), ID: c.High}
	}
	return l, nil
}

// Takes counts an item toward the page, and reports whether it fits.
func (l *Listing) Takes(size uint32, errorText string) bool {
	// Free text can grow sixfold in JSON.
	l.left, l.bytesLeft = l.left-1, l.bytesLeft-int(size)-6*len(errorText)
	if l.view.Follows(rule.StuckWorkExplained) && (l.state == leasequeue.Ready || l.state == leasequeue.Blocked) {
		l.bytesLeft -= 2 * commands.MaxNameBytes // The ID of its blocker.
	}
	return l.left >= 0 && l.bytesLeft >= 0 && l.view.Spend(int(size))
}

// Rows gives the page's rows to add, and returns where the next page starts, or nil.
func (l *Listing) Rows(add func(*leasequeue.Row, Standing)) *leasequeue.Position {
	next, err := l.table.List(l.state, l.key, l.From, func(row *leasequeue.Row) (bool, error) {
		s := StandingOf(l.view, l.table, row)
		fits := l.Takes(row.Size, s.Error)
		if fits {
			add(row, s)
		}
		return fits, nil
	})
	l.view.Fail(err)
	return next
}

// More says whether a page follows, at a position.
func (l *Listing) More(next *leasequeue.Position) *commands.More {
	if next == nil {
		return &commands.More{}
	}
	return l.view.MorePages(l.subject, &statepb.Cursor{Low: uint64(next.Time), High: next.ID})
}
