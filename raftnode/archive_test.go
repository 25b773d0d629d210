package raftnode

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
)

func archiving(c *Config) { c.Archives = true }

func TestEveryMemberKeepsWhatTheArchiveLacksUpToABound(t *testing.T) {
	t.Parallel()
	c := launch(t, 3, smallLog, archiving)
	leader, follower, _ := c.roles()
	leader.write("a=1")
	sent := leader.AppliedIndex()
	leader.NoteArchived(func(p *ArchiveProgress) { p.Sent, p.Index = sent, sent })
	eventually(t, "a follower knows", func() bool { return follower.Archive().Index == sent })
	leader.fill("k", 40)
	follower.read("k39")
	for _, m := range []*member{leader, follower} {
		m.disk.trimLog()
		_, err := m.Applied(sent + 1)
		check(t, err)
		same(t, m.Archive().Lag > 0, true)
	}
	leader.fill("l", 200)
	leader.disk.trimLog()
	_, err := leader.Applied(sent + 1)
	is(t, err, ErrCut)
}

func TestTheArchiveGetsNoEntryThatIsNotCommitted(t *testing.T) {
	t.Parallel()
	c := launch(t, 3, archiving)
	leader, second, third := c.roles()
	leader.write("a=1")
	_, release := leader.machine.stall(t)
	defer release()
	next := leader.log.Last() + 1
	leader.cluster.Raft.Apply(entryOf("b=2"), 0)
	second.stop()
	third.stop()
	eventually(t, "the entry is in the log", func() bool { return leader.log.Last() >= next })
	_, err := leader.Applied(next)
	says(t, err, "is not applied")
}

func TestTheArchiveIsToldOfSkippedCommands(t *testing.T) {
	t.Parallel()
	c := plan(t, 1, archiving)
	m := c.nodes[0]
	m.flaws.panics = true
	c.start(m)
	m.cluster.Raft.Apply(entryOf("a=1", "bad=x"), 0)
	skip := c.awaitAdvice()
	c.start(flagged(skip, m)...)
	m.write("b=2")
	m.disk.trimLog()
	entry, err := m.Applied(skip.Entry)
	check(t, err)
	same(t, fmt.Sprint(raft.LogType(entry.Type), entry.Skipped), "LogCommand [1]")
}
