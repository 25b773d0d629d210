package source

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/width"
)

var (
	// timeParts takes a time apart: its date, its clock, and its zone.
	timeParts = regexp.MustCompile(`^(.+?)(?:(?:T|,? |, AT | AT )(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?) ?(.*))?$`)
	// numericDate has its year last, or else only two digits of it.
	numericDate = regexp.MustCompile(`^(\d\d?)([/.-]) ?(\d\d?)[/.-] ?(\d{4}|\d\d)$`)
	daySerial   = regexp.MustCompile(`^\d{5}([.,]\d+)?$`)
	weekday     = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? `)

	dateLayouts = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2006年1月2日",
		"2 Jan 2006", "2 January 2006", "2-Jan-2006", "2/Jan/2006", "2-Jan-06",
		"Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "January 2 2006",
	}
	clockLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
	zoneLayouts  = []string{"Z07:00", "Z0700", "Z07"}
)

// normalizeTime leaves ASCII capitals and digits, and single spaces.
func normalizeTime(cell string) string {
	return weekday.ReplaceAllString(strings.Join(strings.Fields(strings.ToUpper(width.Fold.String(cell))), " "), "")
}

// dateOrderOf returns the order of day and month, if a cell shows it. It is still open if the cell
// can be read in either.
func dateOrderOf(cell string) (order string, open bool) {
	parts := timeParts.FindStringSubmatch(normalizeTime(cell))
	if parts == nil {
		return "", false
	}
	date := numericDate.FindStringSubmatch(parts[1])
	if date == nil || len(date[4]) == 2 {
		return "", false
	}
	first, _ := strconv.Atoi(date[1])
	switch second, _ := strconv.Atoi(date[3]); {
	case first > 12:
		return "dmy", false
	case second > 12:
		return "mdy", false
	}
	return "", true
}

// parseCellTime reads a time as people and spreadsheets write it. Its errors go on from the cell's value.
func parseCellTime(cell, dateOrder string, zone *time.Location) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, strings.Replace(cell, " ", "T", 1)); err == nil {
		return t, nil
	}
	if t, ok := sinceEpoch(cell); ok {
		return t, nil
	}
	parts := timeParts.FindStringSubmatch(normalizeTime(cell))
	if parts == nil {
		return time.Time{}, errNoTime
	}
	date, err := parseDate(parts[1], dateOrder)
	if err != nil {
		return time.Time{}, err
	}
	clock, ok := parseAny(clockLayouts, cmp.Or(strings.ReplaceAll(parts[2], " ", ""), "0:00"))
	if !ok {
		return time.Time{}, errNoTime
	}
	wall := time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), time.UTC)
	if parts[3] == "" {
		return inZone(wall, zone)
	}
	// An offset may follow UTC or GMT, and be followed by the zone's name.
	offset, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(parts[3], "UTC"), "GMT"), " ")
	named, ok := parseAny(zoneLayouts, cmp.Or(offset, "Z"))
	if !ok {
		return time.Time{}, errors.New("has a zone that is not an offset, and such names mean several; write it as in +02:00, or remove it and add --time-zone")
	}
	_, seconds := named.Zone()
	return wall.Add(-time.Duration(seconds) * time.Second), nil
}

var errNoTime = errors.New("is not a time; write it as in 2027-01-02 09:00:00+01:00, or remove the row if it is no event")

func parseAny(layouts []string, text string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func parseDate(text, order string) (time.Time, error) {
	date := numericDate.FindStringSubmatch(text)
	if date == nil {
		if t, ok := parseAny(dateLayouts, text); ok {
			return t, nil
		} else if daySerial.MatchString(text) {
			return t, errors.New("may be a spreadsheet's count of days, which starts in 1900 or in 1904; give the column a date format, and save it again")
		}
		return time.Time{}, errNoTime
	}
	hasCentury := len(date[4]) == 4
	// INVARIANT(import-guesses-no-date): 01/02/2024 is read only if the file or the user says which is the month.
	switch {
	case order != "":
	case hasCentury && (date[2] == "." || strings.TrimLeft(date[1], "0") == strings.TrimLeft(date[3], "0")):
		order = "dmy" // With dots, the day comes first everywhere.
	case hasCentury:
		return time.Time{}, errors.New("can have its day or its month first; add --date-order dmy or --date-order mdy")
	default:
		return time.Time{}, errors.New("can have its day, its month or its year first; add --date-order with dmy, mdy or ymd")
	}
	layout := map[string]string{"dmy": "2 1 06", "mdy": "1 2 06", "ymd": "06 1 2"}[order]
	if hasCentury {
		layout = strings.Replace(layout, "06", "2006", 1)
	}
	t, err := time.Parse(layout, date[1]+" "+date[3]+" "+date[4])
	if err != nil {
		return t, fmt.Errorf("is no date in the order %s, which the file's others have or --date-order gives; write them all in one way", order)
	}
	return t, nil
}

// inZone finds the one instant at which a zone's clocks show wall.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	// INVARIANT(import-guesses-no-zone): A time without a zone is read only in one that the user names.
	if zone == nil {
		return time.Time{}, errors.New("has no time zone; add --time-zone with UTC, or with a name such as Europe/Paris")
	}
	var found []time.Time
	for _, nearby := range []time.Time{wall.Add(-24 * time.Hour), wall.Add(24 * time.Hour)} {
		_, offset := nearby.In(zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second)
		if _, actual := t.In(zone).Zone(); actual == offset && !slices.ContainsFunc(found, t.Equal) {
			found = append(found, t)
		}
	}
	switch len(found) {
	case 0:
		return time.Time{}, fmt.Errorf("never occurred in %s, where the clocks went forward then; correct it, or --time-zone", zone)
	case 2:
		return time.Time{}, fmt.Errorf("occurred twice in %s, where the clocks went back then; write %s or %s after it", zone, found[0].In(zone).Format("-07:00"), found[1].In(zone).Format("-07:00"))
	}
	return found[0], nil
}

var epochNumber = regexp.MustCompile(`^([1-9]\d{8,18})(?:[.,](\d+))?$`)

// sinceEpoch reads a count since 1970. For the years 1973 to 2286 its length gives its unit: seconds,
// milliseconds, microseconds, .NET's ticks or nanoseconds.
func sinceEpoch(text string) (time.Time, bool) {
	parts := epochNumber.FindStringSubmatch(text)
	if parts == nil {
		return time.Time{}, false
	}
	secondDigits := map[int]int{9: 9, 10: 10, 12: 9, 13: 10, 16: 10, 17: 10, 19: 10}[len(parts[1])]
	// Digits such as 2024030115 may as well be a date and an hour, run together.
	if _, err := time.Parse("20060102", text[:8]); secondDigits == 0 || err == nil && strings.HasPrefix(text, "20") {
		return time.Time{}, false
	}
	seconds, _ := strconv.ParseInt(parts[1][:secondDigits], 10, 64)
	nanos, _ := strconv.ParseInt((parts[1][secondDigits:] + parts[2] + "000000000")[:9], 10, 64)
	return time.Unix(seconds, nanos), true
}
