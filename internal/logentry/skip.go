package logentry

import (
	"fmt"
	"strconv"
	"strings"
)

// Skip names a command of the log that the cluster is to refuse without running it.
type Skip struct {
	Entry uint64
	// Command indexes the entry's commands.
	Command int
}

// String gives ENTRY:COMMAND.
func (s Skip) String() string { return fmt.Sprintf("%d:%d", s.Entry, s.Command) }

// ParseSkip reads what String wrote.
func ParseSkip(text string) (Skip, error) {
	before, after, _ := strings.Cut(text, ":")
	entry, entryErr := strconv.ParseUint(before, 10, 64)
	command, commandErr := strconv.ParseUint(after, 10, 31)
	if entryErr != nil || commandErr != nil || entry == 0 {
		return Skip{}, fmt.Errorf("%q is not ENTRY:COMMAND; copy the two numbers, such as 57:0, from the message of the node that stopped", text)
	}
	return Skip{entry, int(command)}, nil
}
