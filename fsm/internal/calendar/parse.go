package calendar

import (
	"errors"
	"fmt"
	"strings"

	cron "github.com/netresearch/go-cron"

	"github.com/keyload/keyload/fsm/internal/statepb"
)

// wildcard is the bit by which the parser marks a field that is a plain *.
const wildcard = 1 << 63

var parser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Descriptor | cron.DomL | cron.DowNth | cron.DowLast)

// Parse reads a cron line. Its errors go on from the words "the cron line".
func Parse(line string) (*statepb.Cron, error) {
	fields := strings.Fields(line)
	if strings.Contains(line, "TZ=") {
		return nil, errors.New("names a time zone; give that as time_zone")
	}
	parsed, err := parser.Parse(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w; write it as [second] minute hour day month weekday, such as \"30 2 * * MON-FRI\"", err)
	}
	spec, hasFields := parsed.(*cron.SpecSchedule)
	if !hasFields {
		return nil, errors.New(`names no times; write it with fields, such as "*/5 * * * *" for every five minutes`)
	}
	c := &statepb.Cron{
		Seconds: spec.Second &^ wildcard, Minutes: spec.Minute &^ wildcard, Hours: spec.Hour &^ wildcard,
		Days: spec.Dom &^ wildcard, Months: spec.Month &^ wildcard, EitherDay: (spec.Dom|spec.Dow)&wildcard == 0,
	}
	if n := len(fields); c.EitherDay && (fields[n-3][0] == '*' || fields[n-1][0] == '*') {
		return nil, errors.New("has a step on * for one of day and weekday, and restricts the other, which crons read in different ways; " +
			"write a range such as 1-31/2 to run on the days of either, or a weekday such as MON#1")
	}
	for _, fromEnd := range spec.DomConstraints {
		c.DaysFromEnd |= 1 << fromEnd.N
	}
	for turn := range lastTurn {
		c.Weekdays |= spec.Dow & (1<<7 - 1) << (7 * turn)
	}
	for _, nth := range spec.DowConstraints {
		turn := nth.N - 1
		if nth.N < 0 {
			turn = lastTurn
		}
		c.Weekdays |= 1 << (7*turn + nth.Weekday)
	}
	if c.Seconds == 0 || c.Minutes == 0 || c.Hours == 0 || firstMatch(c, startOfRules.Unix()) == Never {
		return nil, errors.New("never fires, since a field is empty or none of its months has such a day; correct it, and write L for a month's last day")
	}
	return c, nil
}
