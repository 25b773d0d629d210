package raftnode

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
	"github.com/keyload/keyload/snapshot"
)

// launchBuggy starts three nodes whose machines panic.
func launchBuggy(t *testing.T) *cluster {
	c := plan(t, 3)
	for _, m := range c.nodes {
		m.flaws.panics = true
	}
	c.start(c.nodes...)
	return c
}

var advisedFlag = regexp.MustCompile(`--skip (\d+:\d+)`)

// awaitAdvice waits for a node to stop with a flag that it was not given, and then stops all.
func (c *cluster) awaitAdvice() (skip Skip) {
	c.t.Helper()
	eventually(c.t, "a node names a command to skip", func() bool {
		return slices.ContainsFunc(c.nodes, func(m *member) bool {
			if m.Node == nil || m.Err() == nil {
				return false
			}
			match := advisedFlag.FindStringSubmatch(m.Err().Error())
			if match == nil {
				c.t.Fatal(m.Err())
			}
			skip, _ = logentry.ParseSkip(match[1])
			return true
		})
	})
	for _, m := range c.nodes {
		m.stop()
	}
	return skip
}

func flagged(skip Skip, nodes ...*member) []*member {
	for _, m := range nodes {
		m.config.Skip = append(m.config.Skip, skip)
	}
	return nodes
}

func (m *member) readAll(keys ...string) (values string) {
	for _, key := range keys {
		values += m.read(key) + " "
	}
	return values
}

func TestOnlyTheCommandsThatPanicAreLost(t *testing.T) {
	t.Parallel()
	c := launchBuggy(t)
	c.leader().cluster.Raft.Apply(entryOf("a=1", "bad1=x", "b=2", "bad2=x", "c=3"), 0)
	first := c.awaitAdvice()
	for _, m := range flagged(first, c.nodes...) {
		check(t, m.open())
	}
	second := c.awaitAdvice()
	same(t, [2]Skip{first, second}, [2]Skip{{Entry: first.Entry, Command: 1}, {Entry: first.Entry, Command: 3}})
	c.start(flagged(second, c.nodes...)...)

	const want = "0:1 skipped 1:2 skipped 2:3 "
	for _, m := range c.nodes {
		same(t, m.readAll("a", "bad1", "b", "bad2", "c"), want)
	}
	same(t, c.nodes[0].write("bad1=again"), "skipped")
	for _, m := range c.nodes {
		m.stop()
		m.config.Skip = nil
	}
	c.start(c.nodes...)
	same(t, c.nodes[1].write("d=4"), "3:4")
	same(t, c.nodes[2].verify().Consistent, true)
}

func TestAMemberThatWasAwayNeverRunsASkippedCommand(t *testing.T) {
	t.Parallel()
	c := launchBuggy(t)
	_, _, away := c.roles()
	away.stop()
	present := slices.DeleteFunc(slices.Clone(c.nodes), func(m *member) bool { return m == away })
	leader := c.leader()
	var releases []func()
	for _, m := range present {
		_, release := m.machine.stall(t)
		releases = append(releases, release)
	}
	before := leader.Stats().LastIndex
	for _, command := range append([]string{"a=1", "bad=x"}, slices.Repeat([]string{"b=2"}, 50)...) {
		leader.cluster.Raft.Apply(entryOf(command), 0)
	}
	watch.Poll(t.Context(), patience/6, func() bool { return leader.Stats().CommitIndex >= before+52 })
	for _, release := range releases {
		release()
	}
	skip := c.awaitAdvice()
	c.start(flagged(skip, present...)...)
	watch.Poll(t.Context(), patience/6, func() bool { return min(present[0].log.Floor().Index, present[1].log.Floor().Index) > skip.Entry })

	away.flaws.panics = false
	check(t, away.open())
	eventually(t, "it has caught up or stopped", func() bool { return away.Ready() || away.Err() != nil })
	check(t, away.Err())
	same(t, away.readAll("a", "bad"), "0:1 skipped ")
}

func TestACommandThatAMajorityRanIsNotSkipped(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	healthy, buggy := c.nodes[0], c.nodes[2]
	buggy.flaws.panics = true
	c.start(c.nodes...)
	same(t, healthy.write("bad=1"), "0:1")
	c.nodes[1].read("bad")
	skip := (&cluster{t: t, nodes: []*member{buggy}}).awaitAdvice()
	check(t, flagged(skip, buggy)[0].open())
	eventually(t, "it leads, or has stopped", func() bool {
		return buggy.Err() != nil || buggy.replica.Held() && healthy.Transfer(t.Context(), "n3") == nil
	})
	eventually(t, "one stops", func() bool { return errors.Join(buggy.Err(), healthy.Err()) != nil })
	check(t, healthy.Err())
	says(t, buggy.Err(), fmt.Sprintf("the command %v panics here, but other members have run it, so it cannot be skipped; set ", skip))
	same(t, healthy.write("b=2")+healthy.read("bad"), "1:20:1")
}

// secondCommand is the one that panics in the puppet's second entry.
var secondCommand = Skip{Entry: 2, Command: 1}

func badEntry() *raft.Log { return &raft.Log{Term: 1, Data: entryOf("a=1", "bad=x", "b=2")} }

func skipRecord() *raft.Log { return &raft.Log{Term: 1, Data: replica.SkipEntry(1, secondCommand)} }

var afterFirstEntry = raftlog.Position{Index: 1, Term: 1}

// restart gives the puppet's follower another machine and other flags.
func (p *puppet) restart(f flaws, skip ...Skip) {
	p.follower.stop()
	p.follower.flaws, p.follower.config.Skip = f, skip
	check(p.t, p.follower.open())
}

func (p *puppet) values() string {
	return p.follower.peek("a") + " " + p.follower.peek("bad") + " " + p.follower.peek("b")
}

// settled waits until an entry is applied, and returns why the follower has stopped instead, if it has.
func (p *puppet) settled(index uint64) error {
	eventually(p.t, "it has applied the entry or stopped", func() bool { return p.follower.Stats().AppliedIndex >= index || p.follower.Err() != nil })
	return p.follower.Err()
}

func TestARecordedSkipNeedsNeitherTheFlagNorTheBug(t *testing.T) {
	t.Parallel()
	for _, panics := range []bool{true, false} {
		p := newPuppet(t)
		p.restart(flaws{panics: panics})
		same(t, p.deliver(afterFirstEntry, 3, badEntry(), skipRecord()), true)
		check(t, p.settled(3))
		same(t, p.values(), "0:1 skipped 1:2")
	}
}

func TestAFlagCountsOnlyForTheCommandThatPanics(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.restart(flaws{panics: true}, Skip{Entry: 2, Command: 0}, Skip{Entry: 3, Command: 1})
	same(t, p.deliver(afterFirstEntry, 2, badEntry()), true)
	eventually(t, "it stops or waits", func() bool { return p.follower.Err() != nil || p.follower.replica.Held() })
	says(t, p.follower.Err(), "entry 2 cannot be applied: bad met a bug: a bug")
	says(t, p.follower.Err(), "start every member with --skip 2:1")
	p.restart(flaws{}, secondCommand)
	same(t, p.append(2, 1, 3, "c=3"), true)
	check(t, p.settled(3))
	same(t, p.values(), "0:1 1:x 2:2")
}

func TestAHeldReplicaTakesAnyNumberOfEntriesUntilTheSkipIsRecorded(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.restart(flaws{panics: true}, secondCommand)
	same(t, p.deliver(afterFirstEntry, 2, badEntry()), true)
	eventually(t, "it is held", p.follower.replica.Held)
	last := uint64(2)
	for ; last < 5000; last += 500 { // More than Raft queues for a state machine that blocks.
		same(t, p.append(last, 1, last+500, slices.Repeat([]string{"c=3"}, 500)...), true)
	}
	same(t, p.values(), "  ")
	same(t, p.deliver(raftlog.Position{Index: last, Term: 1}, last+1, skipRecord()), true)
	check(t, p.settled(last+1))
	same(t, p.values()+" "+p.follower.peek("c"), "0:1 skipped 1:2 2:3")
}

func TestASkipThatIsOverruledHasNoEffect(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.deliver(afterFirstEntry, 2, badEntry(), skipRecord()), true)
	eventually(t, "it has met the entry", func() bool { return p.follower.replica.Held() || p.follower.Stats().AppliedIndex == 2 })
	p.term = 2
	same(t, p.append(2, 1, 3, "c=3"), true)
	check(t, p.settled(3))
	same(t, p.values(), "0:1 1:x 2:2")
}

func TestAReplicaThatRanASkippedCommandStops(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.deliver(afterFirstEntry, 2, badEntry()), true)
	check(t, p.settled(2))
	p.restart(flaws{})
	same(t, p.deliver(raftlog.Position{Index: 2, Term: 1}, 3, skipRecord()), true)
	says(t, p.settled(3), "it has run the command 2:1, which the cluster then skipped; set "+p.follower.config.Dir+" aside")
}

func TestARestartBetweenACommandAndItsSkipIsNoDisagreement(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.follower.machine.onCommand(func(command []byte) error {
		return map[string]error{"c=3": store.ErrClosed}[string(command)]
	})
	same(t, p.deliver(afterFirstEntry, 4, badEntry(), &raft.Log{Term: 1, Data: entryOf("c=3")}, skipRecord()), true)
	is(t, p.settled(4), store.ErrClosed)
	p.restart(flaws{})
	same(t, p.follower.Stats().AppliedIndex, 2)
	same(t, p.append(4, 1, 5, "d=4"), true)
	check(t, p.settled(5))
}

func TestASnapshotFromBetweenACommandAndItsSkipIsTrusted(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.restart(flaws{panics: true}, secondCommand)
	same(t, p.deliver(afterFirstEntry, 2, badEntry()), true)
	eventually(t, "it is held", p.follower.replica.Held)
	check(t, p.install(3, 1, func() {}))
	same(t, p.deliver(raftlog.Position{Index: 3, Term: 1}, 4, skipRecord()), true)
	check(t, p.settled(4))
}

func TestABackupFromAFolderSkipsWhatItsClusterWould(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	backUp := func(f flaws, skip ...Skip) string {
		var backup bytes.Buffer
		if _, err := Backup(&backup, p.follower.config.Dir, skip, func(*store.Store) Machine { return &register{flaws: f} }); err != nil {
			return advisedFlag.FindString(err.Error())
		}
		var content string
		_, err := snapshot.Verify(&backup, func(key, value []byte) error {
			content += fmt.Sprintf("%s=%s ", key, value)
			return nil
		})
		check(t, err)
		return content
	}
	same(t, p.deliver(afterFirstEntry, 1, badEntry()), true)
	p.follower.stop()
	same(t, backUp(flaws{panics: true}), "--skip 2:1")
	same(t, backUp(flaws{panics: true}, secondCommand), "a=0:1 b=1:2 bad=skipped ")
	same(t, backUp(flaws{}, secondCommand), "a=0:1 b=2:2 bad=1:x ")

	check(t, p.follower.open())
	same(t, p.deliver(raftlog.Position{Index: 2, Term: 1}, 1, skipRecord()), true)
	p.follower.stop()
	same(t, backUp(flaws{}), "a=0:1 b=1:2 bad=skipped ")
}

// unskippable panics in its first command, even when that is skipped.
type unskippable struct{ register }

func (*unskippable) Apply(*store.Txn, logentry.Entry) ([][]byte, error) {
	return nil, &logentry.Panic{Description: "decoding", Cause: "a bug"}
}

func TestNoSkipIsAdvisedThatWouldNotHelp(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	m.stop()
	check(t, m.openWith(&unskippable{}))
	m.Submit(Command{Data: []byte("a=1")}, func(Result, error) {})
	skip := (&cluster{t: t, nodes: []*member{m}}).awaitAdvice()
	check(t, flagged(skip, m)[0].openWith(&unskippable{}))
	says(t, m.failure(), "decoding met a bug")
	same(t, advisedFlag.MatchString(m.Err().Error()), false)
}
