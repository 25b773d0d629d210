package sortkey

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"
)

// appendInstant adds the key of an RFC 3339 time: its minute in UTC, its second, and all digits of its
// fraction. time.Parse will not do: it drops digits, knows no leap second, and what else it takes
// differs between releases of Go.
func appendInstant(dst []byte, s string) (_ []byte, isInstant bool) {
	const form = "0000-00-00T00:00:00"
	if len(s) <= len(form) || !hasForm(s[:len(form)], form) {
		return dst, false
	}
	zone, fraction := s[len(form):], ""
	if rest, hasFraction := strings.CutPrefix(zone, "."); hasFraction {
		zone = strings.TrimLeft(rest, "0123456789")
		if fraction = rest[:len(rest)-len(zone)]; fraction == "" {
			return dst, false
		}
	}
	offset, hasZone := offsetOf(zone)
	month, day, hour, minute, second := time.Month(number(s[5:7])), number(s[8:10]), number(s[11:13]), number(s[14:16]), number(s[17:19])
	t := time.Date(number(s[:4]), month, day, hour, minute, 0, 0, time.UTC)
	if !hasZone || t.Month() != month || t.Day() != day || minute > 59 || second > 60 {
		return dst, false
	}
	seconds := uint64(t.Unix()/60-int64(offset))<<6 + uint64(second)
	dst = binary.BigEndian.AppendUint64(append(dst, instant), seconds^1<<63)
	return append(append(dst, strings.TrimRight(fraction, "0")...), End), true
}

// offsetOf returns the minutes by which a zone is ahead of UTC.
func offsetOf(zone string) (minutes int, ok bool) {
	if zone == "Z" || zone == "z" {
		return 0, true
	}
	if !hasForm(zone, "+00:00") && !hasForm(zone, "-00:00") {
		return 0, false
	}
	hours, minutes := number(zone[1:3]), number(zone[4:])
	ok = hours <= 23 && minutes <= 59
	if minutes += 60 * hours; zone[0] == '-' {
		minutes = -minutes
	}
	return minutes, ok
}

// hasForm takes any digit for a 0, and t for T.
func hasForm(s, form string) bool {
	for i := range min(len(s), len(form)) {
		if c := s[i]; c != form[i] && (form[i] != '0' || c < '0' || c > '9') && (form[i] != 'T' || c != 't') {
			return false
		}
	}
	return len(s) == len(form)
}

func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
