package client_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

type booked struct{ Course, Student string }

func (booked) EventType() string     { return "Booked" }
func (b booked) EventTags() []string { return []string{"course:" + b.Course, "student:" + b.Student} }

func bookingsIn(c *client.Client) *client.Set[booked] { return client.NewSet[booked](c, "bookings") }

func bookSeat(c *client.Client, course, student string, options ...client.AppendOption) client.Mutation {
	return bookingsIn(c).Stream(course+"-"+student).Append(booked{course, student}, options...)
}

func studentOf(e client.Event[booked]) string { return e.Data.Student }

func TestASelectionIsReadFollowedAndChecked(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	commit(t, c, bookSeat(c, "go", "ada"), bookSeat(c, "art", "bo"), bookSeat(c, "art", "cy", client.Tags("late")), bookSeat(c, "go", "di"))
	selection := bookingsIn(c).Matching(client.Tagged("course:go").OfType(booked{}), client.Tagged("course:art", "late"), client.OfType(deposited{}))
	same(t, collect(t, selection.Read(ctx, 0), studentOf), []string{"ada", "cy", "di"})
	same(t, collect(t, selection.ReadBackward(ctx), studentOf), []string{"di", "cy", "ada"})

	commit(t, c, selection.Check(4), bookSeat(c, "art", "ed"))
	for e, err := range selection.Follow(ctx, 3) {
		if check(t, err); e.Sequence > 4 {
			same(t, e.Tags, []string{"course:go", "student:flo"})
			break
		}
		commit(t, c, selection.Check(4), bookSeat(c, "go", "flo"))
	}
	_, err := c.Commit(ctx, "", selection.Check(4))
	wantError(t, err, commands.RevisionConflict)

	commit(t, c, bookingsIn(c).Stream("art-bo").Delete())
	_, err = c.Transact(ctx, "", func(tx *client.Tx) error { selection.In(tx); return nil })
	wantError(t, err, commands.HistoryUnavailable)
	same(t, collect(t, selection.AllowGaps().Read(ctx, 0), studentOf), []string{"ada", "cy", "di", "flo"})
}

func TestATransactionRunsAgainIfAnEventJoinsItsSelection(t *testing.T) {
	t.Parallel()
	base := keyloadtest.Start(t)
	for rival, want := range map[booked][]string{{"go", "bo"}: {"cy", "bo"}, {"art", "ada"}: {"cy", "ada"}, {"art", "bo"}: {"cy"}} {
		for name, last := range map[string]func(client.Selection[booked], *client.Tx) string{
			"all": func(s client.Selection[booked], tx *client.Tx) string {
				all := s.In(tx)
				return studentOf(all[len(all)-1])
			},
			"last": func(s client.Selection[booked], tx *client.Tx) string { return studentOf(*s.LastIn(tx)) },
		} {
			c := base.Database(fmt.Sprint(rival, name))
			commit(t, c, bookSeat(c, "go", "cy"))
			var seen []string
			_, err := c.Transact(patient(t), "", func(tx *client.Tx) error {
				if seen = append(seen, last(bookingsIn(c).Matching(client.Tagged("course:go"), client.Tagged("student:ada")), tx)); len(seen) == 1 {
					commit(t, c, bookSeat(c, rival.Course, rival.Student))
				}
				tx.Add(bookSeat(c, "go", "ada"))
				return nil
			})
			check(t, err)
			same(t, seen, want)
		}
	}
}

func TestASelectionNeverMissesItsTransactionsEvents(t *testing.T) {
	t.Parallel()
	c := keyloadtest.Start(t)
	_, err := c.Transact(patient(t), "", func(tx *client.Tx) error {
		tx.Add(bookSeat(c, "go", "ada"))
		same(t, bookingsIn(c).Matching(client.Tagged("course:art")).LastIn(tx), nil)
		bookingsIn(c).Matching(client.Tagged("course:go")).In(tx)
		return nil
	})
	wantError(t, err, commands.Validation)
}

func TestRacingBookingsKeepTheirLimitAndTakeTurns(t *testing.T) {
	t.Parallel()
	c, ctx, errFull := keyloadtest.Start(t), patient(t), errors.New("full")
	var runs atomic.Int32
	var students sync.WaitGroup
	for i := range 60 {
		students.Go(func() {
			_, err := c.Transact(ctx, "", func(tx *client.Tx) error {
				if runs.Add(1); len(bookingsIn(c).Matching(client.Tagged(fmt.Sprint("student:", i)), client.Tagged("course:go")).In(tx)) >= 50 {
					return errFull
				}
				tx.Add(bookSeat(c, "go", fmt.Sprint(i)))
				return nil
			})
			if err != nil && !errors.Is(err, errFull) {
				t.Error(err)
			}
		})
	}
	students.Wait()
	same(t, len(collect(t, bookingsIn(c).Events(ctx, 0), studentOf)), 50)
	if runs.Load() > 4*60 {
		t.Errorf("60 transactions took %d runs", runs.Load())
	}
}

func TestErasingFieldsOfMoreThanOneCommand(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	stream, events := bookingsIn(c).Stream("go"), make([]booked, commands.MaxEvents)
	for i := range events {
		events[i] = booked{"go", "a/b"}
	}
	for range 11 {
		commit(t, c, stream.AppendAll(events))
	}
	erase := &commands.Erase{Log: &commands.Log{Set: "bookings", Stream: "go"}, Pointers: []string{}}
	_, err := c.Erase(ctx, "", erase)
	wantError(t, err, commands.Validation)
	_, err = c.Commit(ctx, "", stream.EraseFields(1, 1, nil))
	wantError(t, err, commands.Validation)

	commit(t, c, stream.EraseFields(1, 1, []string{"/data/Course"}))
	erase.Pointers = []string{"/data/Student", client.TagPointer("student:a/b")}
	_, err = c.Erase(ctx, "", erase)
	check(t, err)
	left := map[string]int{}
	for e, err := range bookingsIn(c).Matching(client.Tagged("course:go")).ReadBackward(ctx) {
		check(t, err)
		left[fmt.Sprint(string(e.Event.Data), e.Tags)]++
	}
	same(t, left, map[string]int{`{"Course":"go"}[course:go]`: 10_999, `{}[course:go]`: 1})
}
