package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/keyload/keyload/client"
)

// changeByTags is change in a set where each event has a stream to itself, so that nothing but the
// check on their tags keeps either limit.
func (w *enrol) changeByTags(ctx context.Context, rng *rand.Rand) error {
	s := seating{w.command().CommandId, rng.IntN(courseCount), rng.IntN(studentCount)}
	course, student := fmt.Sprint("course:", s.Course), fmt.Sprint("student:", s.Student)
	return w.transact(ctx, s.ID, &w.committedByTags, func(tx *client.Tx) error {
		var students, courses []int
		for _, e := range w.tagged.Matching(client.Tagged(course).OfType(s), client.Tagged(student)).In(tx) {
			if e.Data.Course == s.Course {
				students = toggle(students, e.Data.Student)
			}
			if e.Data.Student == s.Student {
				courses = toggle(courses, e.Data.Course)
			}
		}
		if !slices.Contains(students, s.Student) && (len(students) >= seatsInCourse || len(courses) >= coursesOfStudent) {
			return errNoSeat
		}
		tx.Add(w.tagged.Stream(s.ID).Append(s, client.Tags(course, student)))
		return nil
	})
}
