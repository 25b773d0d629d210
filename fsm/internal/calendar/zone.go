package calendar

import (
	"errors"
	"regexp"
	"time"
	_ "time/tzdata" // For a machine that has no zone data of its own.

	"github.com/keyload/keyload/fsm/internal/statepb"
)

var (
	startOfRules = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	// zoneName leaves out the other files of a zone folder, such as localtime and right/UTC.
	zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[\w+-]+)*$`)
)

// LoadZone reads this machine's rules for a time zone. Its error goes on from the words "the time zone".
func LoadZone(name string) (*statepb.ZoneRules, error) {
	location, err := time.LoadLocation(name)
	if err != nil || name == "Local" || !zoneName.MatchString(name) {
		return nil, errors.New(`is unknown; give an IANA name, such as "Europe/Berlin"`)
	}
	rules := new(statepb.ZoneRules)
	for t := startOfRules.In(location); !t.IsZero() && t.Unix() < endOfTime; {
		_, offset := t.Zone()
		if len(rules.Offsets) == 0 {
			rules.Offsets = append(rules.Offsets, int32(offset))
		} else if int32(offset) != rules.Offsets[len(rules.Offsets)-1] {
			rules.Changes, rules.Offsets = append(rules.Changes, t.Unix()), append(rules.Offsets, int32(offset))
		}
		_, end := t.ZoneBounds()
		if !end.IsZero() && !end.After(t) { // Where it extrapolates, ZoneBounds ends a leap year a day early.
			end = t.Add(time.Hour)
		}
		t = end
	}
	return rules, nil
}
