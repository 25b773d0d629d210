package fsm

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/lifecycle"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/wire"
)

// Chores returns the commands that the leader should propose now. It is for one goroutine.
func (m *Machine) Chores(ctx context.Context, now time.Time) (due [][]byte, err error) {
	err = m.inspect(ctx, now, func(v *kernel.View) error {
		for _, number := range slices.Sorted(maps.Keys(chores)) {
			if m.planners[number] == nil {
				m.planners[number] = chores[number].NewPlanner()
			}
			for _, request := range m.planners[number](v) {
				if command := choreCommand(v.Version, number, request); !lifecycle.IsSuspended(v, command) {
					due = append(due, wire.AppendMessage(nil, command))
				}
			}
		}
		return nil
	})
	return due, err
}

func choreCommand(version, number uint32, request commands.Message) *statepb.Command {
	return &statepb.Command{Version: version, Operation: number, Request: wire.AppendMessage(nil, request)}
}

func (m *Machine) runChore(chore kernel.Chore, skipped bool) {
	tx, request := &m.tx, chore.NewRequest()
	switch {
	case !tx.DecodeCopy(m.command.Request, request) || !m.knows(request):
	case skipped:
		lifecycle.Suspend(tx, &m.command)
	default:
		chore.Run(tx, request)
	}
	tx.Keep()
}
