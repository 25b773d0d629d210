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
			due = appendChores(v, due, number, m.planners[number](v))
		}
		return nil
	})
	return due, err
}

// TimedChores is Chores for those that must not be late. It also says when to ask again, if none is
// due. It is safe for any goroutine.
func (m *Machine) TimedChores(ctx context.Context, now time.Time, lowDisk bool) (due [][]byte, wait Wait, err error) {
	err = m.inspect(ctx, now, func(v *kernel.View) error {
		for _, number := range slices.Sorted(maps.Keys(chores)) {
			if plan := chores[number].PlanTimed; plan != nil {
				requests, next := plan(v, lowDisk)
				if len(requests) > 0 {
					wait.Unhurried = next.Unhurried && (due == nil || wait.Unhurried)
				}
				due, wait.Topics = appendChores(v, due, number, requests), append(wait.Topics, next.Topics...)
				if wait.Due.IsZero() || !next.Due.IsZero() && next.Due.Before(wait.Due) {
					wait.Due = next.Due
				}
			}
		}
		return nil
	})
	return due, wait.OrAccessChange(), err
}

func appendChores(v *kernel.View, due [][]byte, number uint32, requests []commands.Message) [][]byte {
	for _, request := range requests {
		if command := choreCommand(v.Version, number, request); !lifecycle.IsSuspended(v, command) {
			due = append(due, wire.AppendMessage(nil, command))
		}
	}
	return due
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
