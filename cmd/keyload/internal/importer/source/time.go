package source

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// A zoneRule says what a time without a zone means.
type zoneRule bool

const (
	needsZone zoneRule = false
	// utcByDefault is for a source that is known to keep UTC.
	utcByDefault zoneRule = true
)

var (
	zonedLayouts = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05Z07:00:00"}

	leapSecond = regexp.MustCompile(`(T\d\d:\d\d):60(\.\d+)?`)
	// beyondRange matches the times of RFC 3339 and PostgreSQL that lie outside the years 1 to 9999.
	beyondRange = regexp.MustCompile(`^(-?infinity|(0000|\d{5,})-\d\d-\d\d[Tt ].+|\d{4}-\d\d-\d\d[T ].+ BC)$`)
)

// rfc3339 reads a time of that standard, or as PostgreSQL and .NET write it. An empty text is no time.
func rfc3339(field, text string, rule zoneRule) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	if strings.Contains(text, ":60") {
		text = leapSecond.ReplaceAllString(text, "$1:59.999999999")
	}
	if rule == utcByDefault && !strings.ContainsAny(text[min(len(text), len(time.DateOnly)):], "Z+-") {
		text += "Z"
	}
	if t, ok := parseAny(zonedLayouts, text); ok {
		return timestamppb.New(t), nil
	}
	if rule == utcByDefault {
		return nil, fmt.Errorf(`%s must be a time in the order of ISO 8601, such as "2027-01-02T09:00:00"`, field)
	}
	return nil, fmt.Errorf(`%s must be a time with its zone, such as "2027-01-02T09:00:00Z"`, field)
}

// setTime gives the event its source's time. One that keyload cannot hold goes to a header.
func (r *Record) setTime(field, text string, rule zoneRule) error {
	occurred, err := rfc3339(field, text, rule)
	if err != nil && beyondRange.MatchString(text) || occurred != nil && !occurred.IsValid() {
		r.addHeader(originalPrefix+"time", text)
		return nil
	}
	r.event.Occurred = occurred
	return err
}
