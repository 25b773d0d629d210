package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// enrol races transactions that give seats to students. Each writes to one course's stream only, so
// nothing but its checks keeps a student from too many courses. Documents mirror the seats, under an
// index that stays and one that is built again and again. A second set keeps the same limits by tags.
type enrol struct {
	Session
	db      *client.Client
	events  *client.Set[seating]
	tagged  *client.Set[seating]
	courses *client.Aggregate[[]int, seating]
	seats   *client.Collection[seating]

	mu                         sync.Mutex
	committed, committedByTags []string
}

const (
	courseCount, seatsInCourse     = 4, 3
	studentCount, coursesOfStudent = 4, 2
	// fillers make a build take several steps.
	fillers = 2000
)

// A seating takes a student's seat in a course, or gives it up if they have one.
type seating struct {
	ID              string
	Course, Student int
}

func (seating) EventType() string { return "Seating" }

func toggle(students []int, student int) []int {
	if i := slices.Index(students, student); i >= 0 {
		return slices.Delete(students, i, i+1)
	}
	return append(students, student)
}

var errNoSeat = errors.New("no seat")

func (w *enrol) Start(ctx context.Context) ([]Actor, error) {
	w.db = w.roaming.Database(w.name)
	w.events, w.seats = client.NewSet[seating](w.db, set), client.NewCollection[seating](w.db, "seats")
	w.tagged = client.NewSet[seating](w.db, "tagged")
	w.courses = client.NewAggregate(w.events, client.Reducer[[]int, seating]{Name: "students", SnapshotEvery: 20,
		Apply: func(students []int, e client.Event[seating]) ([]int, error) {
			return toggle(students, e.Data.Student), nil
		}})
	for batch := range slices.Chunk(rand.Perm(fillers), commands.MaxMutations) {
		var puts []*commands.Mutation
		for _, i := range batch {
			puts = append(puts, &commands.Mutation{PutDocument: &commands.PutDocument{Collection: "seats", Id: fmt.Sprint(i%courseCount, "-filler-", i), Data: encode(seating{Student: -1})}})
		}
		if _, err := w.Commit(ctx, puts...); err != nil {
			return nil, err
		}
	}
	err := w.insist(ctx, func(ctx context.Context) error { return w.seats.Index("by_student").Create(ctx, "/Student") })
	return []Actor{w.change, w.change, w.change, w.rebuild, w.changeByTags, w.changeByTags, w.changeByTags}, err
}

// coursesOf fails unless the streams and an index agree on a student.
func (w *enrol) coursesOf(tx *client.Tx, index string, student int) (inStreams []int, err error) {
	for course := range courseCount {
		if slices.Contains(w.courses.In(tx, strconv.Itoa(course)).State, student) {
			inStreams = append(inStreams, course)
		}
	}
	var inIndex []int
	for _, seat := range w.seats.Index(index).Equal(student).In(tx, courseCount) {
		inIndex = append(inIndex, seat.Data.Course)
	}
	return inStreams, sameList(fmt.Sprintf("the courses of student %d in the index %s", student, index), inIndex, inStreams)
}

func (w *enrol) change(ctx context.Context, rng *rand.Rand) error {
	s := seating{w.command().CommandId, rng.IntN(courseCount), rng.IntN(studentCount)}
	return w.transact(ctx, s.ID, &w.committed, func(tx *client.Tx) error {
		course, seatID := w.courses.In(tx, strconv.Itoa(s.Course)), fmt.Sprint(s.Course, "-", s.Student)
		switch held, err := w.coursesOf(tx, "by_student", s.Student); {
		case err != nil:
			return err
		case slices.Contains(held, s.Course):
			tx.Add(w.seats.Delete(seatID))
		case len(held) == coursesOfStudent || len(course.State) == seatsInCourse:
			return errNoSeat
		default:
			tx.Add(w.seats.Put(seatID, s))
		}
		course.Append(s)
		return nil
	})
}

// transact adds the ID to committed, unless there was no seat.
func (w *enrol) transact(ctx context.Context, id string, committed *[]string, decide func(*client.Tx) error) error {
	err := w.insist(ctx, func(ctx context.Context) error {
		_, err := w.db.Transact(ctx, id, decide)
		return err
	})
	if err != nil {
		return unless(err, errors.Is(err, errNoSeat))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	*committed = append(*committed, id)
	return nil
}

// rebuild gives each index a new name, so that no request that arrives late drops it.
func (w *enrol) rebuild(ctx context.Context, rng *rand.Rand) error {
	name, student := w.command().CommandId, rng.IntN(studentCount)
	index := w.seats.Index(name)
	if err := w.insist(ctx, func(ctx context.Context) error { return index.Create(ctx, "/Student") }); err != nil {
		return err
	}
	err := w.insist(ctx, func(ctx context.Context) error {
		_, err := w.db.Transact(ctx, "", func(tx *client.Tx) error {
			if count := index.Equal(-1).CountIn(tx); count != fillers {
				return fmt.Errorf("the index %s counts %d of %d documents", name, count, fillers)
			}
			_, err := w.coursesOf(tx, name, student)
			return err
		})
		return err
	})
	time.Sleep(500 * time.Millisecond) // Builds would crowd out all else.
	return errors.Join(err, w.insist(ctx, index.Drop))
}

func (w *enrol) Check(ctx context.Context) error {
	return errors.Join(w.checkSet(ctx, w.events, w.committed), w.checkSet(ctx, w.tagged, w.committedByTags))
}

func (w *enrol) checkSet(ctx context.Context, set *client.Set[seating], committed []string) error {
	var events []seating
	err := w.insist(ctx, func(ctx context.Context) error {
		events = nil
		for e, err := range set.Events(ctx, 0) {
			if err != nil {
				return err
			}
			events = append(events, e.Data)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return checkSeatings(events, committed)
}

// checkSeatings requires the events to be those of the transactions that were acknowledged, and both limits
// to hold after each.
func checkSeatings(events []seating, committed []string) error {
	var students [courseCount][]int
	var courses [studentCount][]int
	var ids []string
	for _, s := range events {
		students[s.Course], courses[s.Student], ids = toggle(students[s.Course], s.Student), toggle(courses[s.Student], s.Course), append(ids, s.ID)
		if len(students[s.Course]) > seatsInCourse || len(courses[s.Student]) > coursesOfStudent {
			return fmt.Errorf("%s broke a limit: course %d has the students %v, and student %d the courses %v", s.ID, s.Course, students[s.Course], s.Student, courses[s.Student])
		}
	}
	return sameList("transactions", slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(committed)))
}
