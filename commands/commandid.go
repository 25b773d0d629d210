package commands

import (
	"crypto/rand"
	"strings"
	"time"
)

// An expiring command ID starts with its deadline, in UTC: until-20270102T153000Z-ANYTHING.
const (
	deadlineLayout = "until-20060102T150405Z-"
	deadlineShape  = "until-########T######Z-"
)

// ExpiringID returns a command ID that is refused with CommandExpired from the deadline on, which is
// rounded up to a second.
func ExpiringID(deadline time.Time, name string) string {
	deadline = deadline.Add(time.Second - 1).UTC()
	return string(append(deadline.AppendFormat(make([]byte, 0, 64), deadlineLayout), name...))
}

// NewExpiringID is ExpiringID with a random name.
func NewExpiringID(deadline time.Time) string { return ExpiringID(deadline, rand.Text()[:20]) }

// DeadlineOf returns the deadline of an expiring command ID. Any other is kept for ever.
func DeadlineOf(id string) (deadline time.Time, expires bool) {
	if len(id) < len(deadlineShape) || !strings.HasPrefix(id, "until-") {
		return time.Time{}, false
	}
	// Replicas must agree on this in every release, so it does not rest on what time.Parse tolerates.
	digits := 0
	for i, want := range []byte(deadlineShape) {
		if want == '#' && '0' <= id[i] && id[i] <= '9' {
			digits = 10*digits + int(id[i]-'0')
		} else if want == '#' || id[i] != want {
			return time.Time{}, false
		}
	}
	year, month, day := digits/1e10, time.Month(digits/1e8%100), digits/1e6%100
	hour, minute, second := digits/1e4%100, digits/100%100, digits%100
	deadline = time.Date(year, month, day, hour, minute, second, 0, time.UTC)
	if _, m, d := deadline.Date(); m != month || d != day || minute > 59 || second > 59 {
		return time.Time{}, false
	}
	return deadline, true
}
