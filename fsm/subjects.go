package fsm

import (
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/access"
	"github.com/keyload/keyload/fsm/internal/backlogs"
	"github.com/keyload/keyload/fsm/internal/deletion"
	"github.com/keyload/keyload/fsm/internal/documents"
	"github.com/keyload/keyload/fsm/internal/feeds"
	"github.com/keyload/keyload/fsm/internal/groups"
	"github.com/keyload/keyload/fsm/internal/inbox"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/lifecycle"
	"github.com/keyload/keyload/fsm/internal/queues"
	"github.com/keyload/keyload/fsm/internal/receipts"
	"github.com/keyload/keyload/fsm/internal/resources"
	"github.com/keyload/keyload/fsm/internal/retention"
	"github.com/keyload/keyload/fsm/internal/schedules"
	"github.com/keyload/keyload/fsm/internal/settle"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// subjects are the features of the state machine. Each is a package below this one.
var subjects = []kernel.Subject{
	{Operations: []kernel.Operation{kernel.OnWrite(commands.OpCommit, commit)}},
	checks, receipts.Subject, access.Subject, lifecycle.Subject, resources.Subject,
	streams.Subject, retention.Subject, documents.Subject, inbox.Subject,
	queues.Subject, groups.Subject, settle.Subject, feeds.Subject,
	schedules.Subject, backlogs.Subject, cleanups.Subject(),
}

// What the subjects register. Operations and chores are by number.
var (
	operations = map[uint32]kernel.Operation{}
	chores     = map[uint32]kernel.Chore{}
	mutations  []kernel.Mutation
	conditions []kernel.Condition
	cleanups   deletion.Cleanups
)

func init() {
	claim := func(number uint32) {
		if operations[number].Number != 0 || chores[number].Number != 0 {
			panic(fmt.Sprintf("two subjects serve the number %d", number))
		}
	}
	for _, s := range subjects {
		for _, op := range s.Operations {
			claim(op.Number)
			operations[op.Number] = op
		}
		for _, chore := range s.Chores {
			claim(chore.Number)
			chores[chore.Number] = chore
		}
		mutations = append(mutations, s.Mutations...)
		conditions = append(conditions, s.Conditions...)
		cleanups = append(cleanups, s.Cleanup)
	}
}
