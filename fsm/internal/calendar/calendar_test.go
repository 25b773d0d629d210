package calendar_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/fsm/internal/calendar"
)

func open(t testing.TB, line, zone string) calendar.Calendar {
	t.Helper()
	cron, err := calendar.Parse(line)
	if err != nil {
		t.Fatalf("%q %v", line, err)
	}
	rules, err := calendar.LoadZone(zone)
	if err != nil {
		t.Fatalf("%q %v", zone, err)
	}
	return calendar.Calendar{Cron: cron, Rules: rules}
}

func TestTicks(t *testing.T) {
	// Berlin skips 02:00 to 03:00 at 2025-03-30 01:00 UTC, and repeats that hour from 2025-10-26 01:00 UTC.
	for _, c := range []struct{ line, zone, after, want string }{
		{"30 2 * * *", "Europe/Berlin", "2025-03-29 00:00:00", "2025-03-29 01:30:00, 2025-03-30 01:00:00, 2025-03-31 00:30:00"},
		{"0,30 2,3 * * *", "Europe/Berlin", "2025-03-30 00:00:00", "2025-03-30 01:00:00, 2025-03-30 01:30:00, 2025-03-31 00:00:00"},
		{"30 2 * * *", "Europe/Berlin", "2025-10-26 00:00:00", "2025-10-26 00:30:00, 2025-10-27 01:30:00"},
		{"30 2 * * *", "Europe/Berlin", "2025-10-26 01:10:00", "2025-10-27 01:30:00"},
		{"30 * * * *", "Europe/Berlin", "2025-10-26 00:00:00", "2025-10-26 00:30:00, 2025-10-26 01:30:00, 2025-10-26 02:30:00"},
		{"30 * * * *", "Europe/Berlin", "2025-03-30 00:00:00", "2025-03-30 00:30:00, 2025-03-30 01:30:00"},
		{"* * * * * *", "Europe/Berlin", "2025-10-26 00:59:58", "2025-10-26 00:59:59, 2025-10-26 01:00:00, 2025-10-26 01:00:01"},
		{"@daily", "America/Santiago", "2025-09-06 00:00:00", "2025-09-06 04:00:00, 2025-09-07 04:00:00, 2025-09-08 03:00:00"},
		{"15 2 * * *", "Australia/Lord_Howe", "2025-10-04 00:00:00", "2025-10-04 15:30:00, 2025-10-05 15:15:00"},
		{"0 9 * * *", "Asia/Kathmandu", "2025-01-01 00:00:00", "2025-01-01 03:15:00"},
		{"0 0 13 * FRI", "UTC", "2025-05-08 00:00:00", "2025-05-09 00:00:00, 2025-05-13 00:00:00, 2025-05-16 00:00:00"},
		{"0 0 * * 7", "UTC", "2025-05-08 00:00:00", "2025-05-11 00:00:00"},
		{"0 0 */15 * *", "UTC", "2025-05-08 00:00:00", "2025-05-16 00:00:00, 2025-05-31 00:00:00, 2025-06-01 00:00:00"},
		{"0 0 L,L-2 feb *", "UTC", "2027-03-01 00:00:00", "2028-02-27 00:00:00, 2028-02-29 00:00:00, 2029-02-26 00:00:00"},
		{"0 0 ? * MON#1,FRI#L", "UTC", "2025-05-08 00:00:00", "2025-05-30 00:00:00, 2025-06-02 00:00:00, 2025-06-27 00:00:00"},
		{"\t0 0  29 2 *\r\n", "UTC", "2096-03-01 00:00:00", "2104-02-29 00:00:00"},
	} {
		cal := open(t, c.line, c.zone)
		after, _ := time.Parse(time.DateTime, c.after)
		var got []string
		for tick := cal.Moment(after.Unix()); len(got) <= strings.Count(c.want, ","); {
			tick = cal.Next(tick)
			got = append(got, time.Unix(tick.At, 0).UTC().Format(time.DateTime))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%q in %s after %s: got %v, want %s", c.line, c.zone, c.after, got, c.want)
		}
	}
}

// TestAgainstAWatchedClock reads a zone's clocks at every minute of the days around their changes.
func TestAgainstAWatchedClock(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, zone := range []string{"Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca", "America/Nuuk"} {
		location, _ := time.LoadLocation(zone)
		for line, names := range map[string]func(h, m int) bool{
			"*/20 0-3,23 * * *": func(h, m int) bool { return m%20 == 0 && (h <= 3 || h == 23) },
			"59 1 * * *":        func(h, m int) bool { return h == 1 && m == 59 },
			"10 * * * *":        func(_, m int) bool { return m == 10 },
		} {
			cal := open(t, line, zone)
			for range 12 {
				start := cal.Rules.Changes[random.IntN(len(cal.Rules.Changes))] - 86400
				first := cal.Next(cal.Moment(start))
				next, last, highest := first, int64(0), cal.Moment(start).Wall
				for at := start + 60; at < start+2*86400; at += 60 {
					_, offset := time.Unix(at, 0).In(location).Zone()
					wall, ticks := at+int64(offset), false
					if line == "10 * * * *" {
						highest = wall - 60
					}
					for ; highest < wall; highest += 60 {
						h, m, _ := time.Unix(highest+60, 0).UTC().Clock()
						ticks = ticks || names(h, m)
					}
					if ticks != (next.At == at) {
						t.Fatalf("%q in %s at %v: the next tick is at %v", line, zone, time.Unix(at, 0).In(location), time.Unix(next.At, 0).In(location))
					} else if ticks {
						last, next = at, cal.Next(next)
					}
					if last != 0 && at%1020 == 0 && cal.Latest(first, at).At != last {
						t.Fatalf("%q in %s: the latest tick at %d is %d, not %d", line, zone, at, last, cal.Latest(first, at).At)
					}
				}
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"0 0 31 4,6 *": "never fires", ", * * * *": "never fires", "0 0 L-30 2 *": "never fires",
		"* * * *": "expected 5 to 6 fields", "* * * * * * *": "expected 5 to 6 fields", "*/0 * * * *": "positive", "0 24 * * *": "above maximum",
		"*/90 * * * *": "step (90)", "@every 5m": "names no times", "@reboot": "unrecognized",
		"CRON_TZ=Asia/Tokyo 0 9 * * *": "give that as time_zone", "0 0 */2 * MON": "different ways",
	} {
		if _, err := calendar.Parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
	for _, zone := range []string{"", "Local", "localtime", "right/UTC", "Europe", "../UTC", "+02:00", "Europe/Bern"} {
		if _, err := calendar.LoadZone(zone); err == nil {
			t.Errorf("%q passed for a time zone", zone)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, line := range []string{"* * * * *", "1-5/2 0 22-2 L-3,4 NOV-FEB 7#5", "@weekly", "0 0 * 2 1#5"} {
		f.Add(line)
	}
	cal := open(f, "@daily", "Europe/Berlin")
	f.Fuzz(func(t *testing.T, line string) {
		var err error
		if cal.Cron, err = calendar.Parse(line); err != nil {
			return
		}
		if after := cal.Moment(1_800_000_000); cal.Next(after).At <= after.At || cal.Next(after).At == calendar.Never {
			t.Fatalf("%q has no later tick", line)
		}
	})
}
