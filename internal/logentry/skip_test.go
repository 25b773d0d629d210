package logentry_test

import (
	"testing"

	"github.com/keyload/keyload/internal/logentry"
)

func TestOnlyTwoNumbersAreASkip(t *testing.T) {
	if skip, err := logentry.ParseSkip("57:2"); skip != (logentry.Skip{Entry: 57, Command: 2}) || err != nil {
		t.Errorf("got %v, %v", skip, err)
	}
	for _, text := range []string{"", "57", "57:", ":2", "0:2", "57:-1", "57:2:1", "57: 2", "57:99999999999"} {
		if skip, err := logentry.ParseSkip(text); err == nil {
			t.Errorf("%q was read as %v", text, skip)
		}
	}
}

func FuzzSkip(f *testing.F) {
	f.Add("57:2")
	f.Fuzz(func(t *testing.T, text string) {
		if skip, err := logentry.ParseSkip(text); err == nil {
			if again, err := logentry.ParseSkip(skip.String()); again != skip || err != nil {
				t.Fatalf("%v came back as %v, %v", skip, again, err)
			}
		}
	})
}
