package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// The rules of the school, and its refusals.
const (
	seatsInCourse    = 30
	coursesOfStudent = 5
	payWithin        = 15 * time.Minute
)

var (
	errEnrolled = errors.New("the student has a seat in the course already")
	errFull     = errors.New("the course is full")
	errTooMany  = errors.New("the student has too many courses")
	errNotHeld  = errors.New("the seat is not waiting for payment")
)

type status string

const held, paid, lapsed status = "held", "paid", "lapsed"

// seatChanged is the one event of a course's stream. It is tagged with its student.
type seatChanged struct {
	Student string
	Status  status
}

func (seatChanged) EventType() string { return "SeatChanged" }

// seats is the state of a course: the status of each student who has a seat.
type seats map[string]status

func (s seats) after(e client.Event[seatChanged]) (seats, error) {
	if s[e.Data.Student] = e.Data.Status; e.Data.Status == lapsed {
		delete(s, e.Data.Student)
	}
	return s, nil
}

// A booking is a seat as the lists show it.
type booking struct {
	Course, Student string
	Status          status
	Changed         time.Time
}

// A day counts the changes of seats on one date, in UTC.
type day struct{ Held, Paid, Lapsed int }

// A service enrols students in courses. Any number of copies can run at once.
type service struct {
	client     *client.Client
	events     *client.Set[seatChanged]
	courses    *client.Aggregate[seats, seatChanged]
	timeouts   *client.Queue[booking]
	nights     *client.Queue[struct{}]
	bookings   *client.Collection[booking]
	days       *client.Collection[day]
	projection *client.Projection[seatChanged]
}

// newService declares what it needs. Every copy does so at each start.
func newService(ctx context.Context, c *client.Client) (*service, error) {
	s := &service{
		client: c, events: client.NewSet[seatChanged](c, "courses"),
		timeouts: client.NewQueue[booking](c, "payment-timeouts"), nights: client.NewQueue[struct{}](c, "nights"),
		bookings: client.NewCollection[booking](c, "bookings"), days: client.NewCollection[day](c, "days"),
	}
	s.courses = client.NewAggregate(s.events, client.Reducer[seats, seatChanged]{Name: "seats", Initial: func() seats { return seats{} }, Apply: seats.after})
	s.projection = s.events.Projection("bookings", s.project)
	return s, errors.Join(
		s.bookings.Index("by_student").Create(ctx, "/Student", "/Changed"),
		s.projection.Create(ctx, client.GroupConfig{}),
		s.nights.Schedule("nightly-report").Put(ctx, struct{}{}, client.ScheduleConfig{Cron: "30 2 * * *", Missed: client.MissedAll}))
}

func tagOf(student string) string { return "student:" + student }

func (s *service) change(tx *client.Tx, course, student string, to status) {
	s.courses.In(tx, course).Append(seatChanged{student, to}, client.Tags(tagOf(student)))
}

// coursesOf reads a student's events from the streams of all courses.
func (s *service) coursesOf(tx *client.Tx, student string) (n int) {
	for _, e := range s.events.Matching(client.Tagged(tagOf(student))).In(tx) {
		n += map[status]int{held: +1, lapsed: -1}[e.Data.Status]
	}
	return n
}

// enrol holds a seat and starts its timer, in one commit. Both limits hold however many race, and a
// request that is repeated under its ID does nothing twice.
func (s *service) enrol(ctx context.Context, requestID, course, student string) (*commands.Receipt, error) {
	return s.client.Transact(ctx, requestID, func(tx *client.Tx) error {
		switch taken := s.courses.In(tx, course).State; {
		case taken[student] != "":
			return errEnrolled
		case len(taken) == seatsInCourse:
			return errFull
		case s.coursesOf(tx, student) == coursesOfStudent:
			return errTooMany
		}
		s.change(tx, course, student, held)
		tx.Add(s.timeouts.Enqueue(booking{Course: course, Student: student}, client.Delay(payWithin)))
		return nil
	})
}

func (s *service) pay(ctx context.Context, requestID, course, student string) (*commands.Receipt, error) {
	return s.client.Transact(ctx, requestID, func(tx *client.Tx) error {
		if s.courses.In(tx, course).State[student] != held {
			return errNotHeld
		}
		s.change(tx, course, student, paid)
		return nil
	})
}

// lapse frees a seat that is still unpaid. It can race with pay, and only one of them wins.
func (s *service) lapse(_ context.Context, job *client.Job[booking]) error {
	job.WithTransaction(func(tx *client.Tx) error {
		if seat := job.Data; s.courses.In(tx, seat.Course).State[seat.Student] == held {
			s.change(tx, seat.Course, seat.Student, lapsed)
		}
		return nil
	})
	return nil
}

// project keeps a document for each booking, and one for each day that all courses share.
func (s *service) project(tx *client.Tx, e client.Event[seatChanged]) error {
	at := e.Time.AsTime()
	tx.Add(s.bookings.Put(e.Stream+"/"+e.Data.Student, booking{e.Stream, e.Data.Student, e.Data.Status, at}))
	today := s.days.In(tx, at.Format(time.DateOnly))
	switch e.Data.Status {
	case held:
		today.Data.Held++
	case paid:
		today.Data.Paid++
	case lapsed:
		today.Data.Lapsed++
	}
	today.Put(today.Data)
	return nil
}

// bookingsOf returns a page of a student's bookings, the last changed first. It shows the writes of a
// receipt, unless that is nil.
func (s *service) bookingsOf(ctx context.Context, student string, after *commands.Receipt, limit int, cursor string) (client.Page[client.Document[booking]], error) {
	if err := s.projection.Wait(ctx, after); err != nil {
		return client.Page[client.Document[booking]]{}, err
	}
	return s.bookings.Index("by_student").Equal(student).Backward().Page(ctx, limit, cursor)
}

// work does the background work until ctx ends. Each night it reports on the day before.
func (s *service) work(ctx context.Context, report func(date string, counts day)) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.Go(func() error { return s.projection.Work(ctx) })
	workers.Go(func() error { return s.timeouts.Work(ctx, s.lapse) })
	workers.Go(func() error {
		return s.nights.Work(ctx, func(ctx context.Context, night *client.Job[struct{}]) error {
			if err := s.projection.CatchUp(ctx); err != nil {
				return err
			}
			date := night.Tick().AddDate(0, 0, -1).Format(time.DateOnly)
			counts, err := s.days.Get(ctx, date)
			if err != nil && !errors.Is(err, commands.NotFound) {
				return err
			}
			report(date, counts.Data)
			return nil
		})
	})
	return workers.Wait()
}
