// Package calendar finds the ticks of a cron line in a time zone. Parse and LoadZone depend on a library
// and on this machine, so only one node calls them, and the log carries what they give. The rest is
// arithmetic that every replica does alike. Times are seconds since 1970.
package calendar

import (
	"math"
	"math/bits"
	"sort"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Never is the time of a tick that does not come.
const Never = math.MaxInt64

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour

	allHours = 1<<24 - 1
	// lastTurn follows the five turns that a weekday can have in a month.
	lastTurn = 5
)

var endOfTime = time.Date(commands.MaxYear+1, 1, 1, 0, 0, 0, 0, time.UTC).Unix()

// A Moment is a time, with the highest reading that the zone's clocks have shown by then. A reading is
// counted as if it were in UTC.
type Moment struct{ At, Wall int64 }

// A Calendar is a cron line in a time zone.
type Calendar struct {
	Cron  *statepb.Cron
	Rules *statepb.ZoneRules
}

// Moment returns the moment at a time.
func (c Calendar) Moment(at int64) Moment {
	period := c.period(at)
	wall := at + c.offset(period)
	if period > 0 {
		wall = max(wall, c.end(period-1)-1+c.offset(period-1))
	}
	return Moment{at, wall}
}

// Next returns the first tick after a moment.
func (c Calendar) Next(after Moment) Moment {
	// INVARIANT(time-of-day-ticks-once): A time of day that clocks show twice, or that new rules move, has one tick.
	if c.Cron.Hours != allHours {
		return c.nextReading(after)
	}
	// A line for every hour names no time of day, and keeps its pace when the clocks change.
	period := c.period(after.At + 1)
	tick := c.nextReading(Moment{after.At, after.At + c.offset(period)})
	if last := c.end(period) - 1; tick.At > last && tick.At != Never {
		return c.nextReading(Moment{last, last + c.offset(period+1)})
	}
	return tick
}

// Latest returns the last tick up to a time, given one such tick.
func (c Calendar) Latest(tick Moment, until int64) Moment {
	later := sort.Search(int(until-tick.At), func(i int) bool { return c.Next(c.Moment(tick.At+int64(i))).At > until })
	if later == 0 {
		return tick
	}
	return c.Moment(tick.At + int64(later))
}

// nextReading returns when the clocks first reach or jump over the next reading that the line names.
func (c Calendar) nextReading(after Moment) Moment {
	wall := firstMatch(c.Cron, after.Wall+1)
	if wall == Never {
		return Moment{Never, Never}
	}
	for from, period := after.At+1, c.period(after.At+1); ; from, period = c.end(period), period+1 {
		if at := max(from, wall-c.offset(period)); at < c.end(period) {
			return Moment{at, at + c.offset(period)}
		}
	}
}

// period numbers the spans of time between the zone's changes.
func (c Calendar) period(at int64) int {
	return sort.Search(len(c.Rules.Changes), func(i int) bool { return c.Rules.Changes[i] > at })
}

func (c Calendar) offset(period int) int64 { return int64(c.Rules.Offsets[period]) }

func (c Calendar) end(period int) int64 {
	if period == len(c.Rules.Changes) {
		return Never
	}
	return c.Rules.Changes[period]
}

// firstMatch returns the first reading that a line names, from one on.
func firstMatch(cron *statepb.Cron, wall int64) int64 {
	for wall < endOfTime {
		t := time.Unix(wall, 0).UTC()
		year, month, date := t.Date()
		nextMonth := time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).Unix()
		switch h, m, s := t.Clock(); {
		case !has(cron.Months, int(month)):
			wall = nextMonth
		case !matchesDay(cron, date, int((nextMonth-1-wall)/day), int(t.Weekday())):
			wall += day - wall%day
		case !has(cron.Hours, h):
			wall += distance(cron.Hours, h, 24)*hour - wall%hour
		case !has(cron.Minutes, m):
			wall += distance(cron.Minutes, m, 60)*minute - wall%minute
		case !has(cron.Seconds, s):
			wall += distance(cron.Seconds, s, 60)
		default:
			return wall
		}
	}
	return Never
}

func matchesDay(cron *statepb.Cron, date, daysLeft, weekday int) bool {
	byDate := has(cron.Days, date) || has(cron.DaysFromEnd, daysLeft)
	byWeekday := has(cron.Weekdays, (date-1)/7*7+weekday) || daysLeft < 7 && has(cron.Weekdays, lastTurn*7+weekday)
	if cron.EitherDay {
		return byDate || byWeekday
	}
	return byDate && byWeekday
}

func has(set uint64, value int) bool { return set>>value&1 != 0 }

// distance is from a value to the set's next, or else to the limit.
func distance(set uint64, value, limit int) int64 {
	return int64(min(bits.TrailingZeros64(set>>value), limit-value))
}
