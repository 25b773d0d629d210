package main

import (
	"fmt"
	"strings"

	"github.com/keyload/keyload/internal/logentry"
)

// skipList is the value of --skip, which may be repeated or hold commas.
type skipList []logentry.Skip

func (l *skipList) Set(value string) error {
	for text := range strings.SplitSeq(value, ",") {
		skip, err := logentry.ParseSkip(strings.TrimSpace(text))
		if err != nil {
			return err
		}
		*l = append(*l, skip)
	}
	return nil
}

func (l *skipList) String() string { return strings.Trim(fmt.Sprint(*l), "[]") }

func (*skipList) Type() string { return "skips" }
