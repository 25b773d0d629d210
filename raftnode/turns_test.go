package raftnode

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

// appliedOrder submits the commands while an earlier one holds up the log, and returns their keys in the
// order in which they took effect.
func appliedOrder(t *testing.T, leader, caller *member, commands ...Command) string {
	reached, release := leader.machine.stall(t)
	caller.Submit(Command{Data: []byte("first=")}, func(Result, error) {})
	<-reached
	keys := make([]string, len(commands))
	var answered sync.WaitGroup
	answered.Add(len(commands))
	for _, command := range commands {
		key, _, _ := strings.Cut(string(command.Data), "=")
		caller.Submit(command, func(result Result, err error) {
			defer answered.Done()
			var place int
			if _, scanErr := fmt.Sscanf(string(result.Outcome), "%d:", &place); err != nil || scanErr != nil || result.Resent {
				t.Errorf("%s came to %q, %v; resent: %v", key, result.Outcome, err, result.Resent)
				return
			}
			keys[place-1] = key
		})
	}
	release()
	answered.Wait()
	return strings.Join(keys, " ")
}

func ofClass(class uint32, session uint64, value string, keys ...string) (commands []Command) {
	for _, key := range keys {
		commands = append(commands, Command{Data: []byte(key + "=" + value), Class: class, Session: session})
	}
	return commands
}

func TestClassesTakeTurnsAtTheLog(t *testing.T) {
	t.Parallel()
	light := ofClass(1, 0, "", "l1", "l2")
	for name, test := range map[string]struct {
		commands []Command
		want     string
	}{
		"work": {slices.Concat(ofClass(2, 0, "", "heavyA1", "heavyA2", "heavyA3"), ofClass(3, 0, "", "heavyB1", "heavyB2"), light),
			"heavyA1 heavyB1 l1 l2 heavyA2 heavyB2 heavyA3"},
		"bytes":     {slices.Concat(ofClass(2, 0, noise(batchBytes), "big1", "big2", "big3"), light), "big1 l1 l2 big2 big3"},
		"a session": {slices.Concat(ofClass(2, 99, "", "heavy1", "heavy2"), ofClass(1, 99, "", "after"), light), "heavy1 l1 l2 heavy2 after"},
	} {
		t.Run(name+" on the leader", func(t *testing.T) {
			leader := launch(t, 1).nodes[0]
			same(t, appliedOrder(t, leader, leader, test.commands...), test.want)
			same(t, leader.Stats().WaitingBytes, 0)
		})
		t.Run(name+" on a follower", func(t *testing.T) {
			leader, follower, _ := launch(t, 3).roles()
			same(t, appliedOrder(t, leader, follower, test.commands...), test.want)
			same(t, leader.verify().Consistent, true)
		})
	}
}

func TestANoteAfterTheEndOfAnEntryComesWithTheNext(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	reached, release := m.machine.stall(t)
	m.Submit(Command{Data: []byte("first=")}, func(Result, error) {})
	<-reached
	indexes := make(chan uint64, 5)
	for _, text := range []string{"note", "heavy1=", "note", "heavy2=", "note"} {
		m.proposer.submit(proposal{Command: Command{Data: []byte(text)}, note: text == "note", done: func(r Result, _ error) { indexes <- r.Index }})
	}
	release()
	first := <-indexes
	same(t, [4]uint64{<-indexes - first, <-indexes - first, <-indexes - first, <-indexes - first}, [4]uint64{0, 0, 1, 1})
}

func TestBulkCommandsLeaveRoomInTheQueue(t *testing.T) {
	t.Parallel()
	m := launch(t, 1, func(c *Config) { c.QueueBytes = 1 << 20 }).nodes[0]
	reached, release := m.machine.stall(t)
	m.Submit(Command{Data: []byte("a=" + noise(300<<10)), Bulk: true}, func(Result, error) {})
	<-reached
	_, err := m.Propose(t.Context(), Command{Data: []byte("b=" + noise(300<<10)), Bulk: true})
	is(t, err, errQueueFull)
	taken := make(chan error, 1)
	m.Submit(Command{Data: []byte("c=" + noise(300<<10))}, func(_ Result, err error) { taken <- err })
	release()
	check(t, <-taken)
}
