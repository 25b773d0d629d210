// Package logentry is what replication hands to the state machine. Neither imports the other.
package logentry

import (
	"fmt"
	"time"
)

// Entry is one committed entry of the log.
type Entry struct {
	// Version is the cluster's version at this entry, whose rules decide it. If it is above that of
	// the store's applied state, this entry raises it.
	Version uint32
	Time    time.Time
	// Commands are read-only, and valid only while the entry is applied.
	Commands [][]byte
	// Skipped indexes the commands that the operator has had the cluster refuse unrun.
	Skipped []int
}

// Panic is the error of an entry in which a command met a bug.
type Panic struct {
	// Command indexes the entry's commands.
	Command int
	// Description names the command for the operator, and holds no payload.
	Description string
	Cause       string
	Stack       []byte
}

func (p *Panic) Error() string {
	return fmt.Sprintf("%s met a bug: %s\n%s", p.Description, p.Cause, p.Stack)
}

// Applied is an entry as it stands in the log, with what a replica made of it. That is enough to apply
// it again elsewhere.
type Applied struct {
	Index, Term uint64
	// Type is Raft's.
	Type uint8
	Data []byte
	// Skipped indexes the commands that the cluster refused unrun.
	Skipped []int
	// Checksum sums up what the replica decided. It is 0 if that was nothing, or is no longer known.
	Checksum uint64
}
