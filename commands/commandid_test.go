package commands_test

import (
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
)

func TestOnlyOneFormOfIDHasADeadline(t *testing.T) {
	for id, want := range map[string]string{
		"until-20270102T153000Z-order-7": "2027-01-02T15:30:00Z",
		"until-20280229T235959Z-":        "2028-02-29T23:59:59Z",
		"until-99991231T235959Z-x":       "9999-12-31T23:59:59Z",
		"until-00000101T000000Z-x":       "0000-01-01T00:00:00Z",
		"until-20270102T153000Z":         "",
		"until-20270229T153000Z-x":       "",
		"until-20271302T153000Z-x":       "",
		"until-20270102T240000Z-x":       "",
		"until-20270102T156000Z-x":       "",
		"until-20270102T153060Z-x":       "",
		"until-20270102t153000z-x":       "",
		"until-2027010#T153000Z-x":       "",
		"until-2027-01-02T15:30:00Z-x":   "",
		"Until-20270102T153000Z-x":       "",
		"until-tomorrow-place-order-7":   "",
	} {
		if deadline, expires := commands.DeadlineOf(id); expires != (want != "") || expires && deadline.Format(time.RFC3339) != want {
			t.Errorf("%s: got %v, %v", id, deadline, expires)
		}
	}
}

func TestAnExpiringIDIsInUTCAndRoundedUp(t *testing.T) {
	for nanoseconds, want := range []string{"until-20270102T143000Z-x", "until-20270102T143001Z-x"} {
		if got := commands.ExpiringID(time.Date(2027, 1, 2, 15, 30, 0, nanoseconds, time.FixedZone("", 3600)), "x"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzDeadlineOf(f *testing.F) {
	f.Add("until-20270102T153000Z-x")
	f.Fuzz(func(t *testing.T, id string) {
		if deadline, expires := commands.DeadlineOf(id); expires && commands.ExpiringID(deadline, id[23:]) != id {
			t.Fatalf("%q was read as %v", id, deadline)
		}
	})
}
