// Package schedules enqueues messages at the ticks of cron lines.
package schedules

import (
	"encoding/binary"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/calendar"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		putOperation(),
		kernel.OnWrite(commands.OpPauseSchedule, changing(pause)),
		kernel.OnWrite(commands.OpResumeSchedule, changing(resume)),
		kernel.OnWrite(commands.OpDeleteSchedule, changing(deleteSchedule)),
		kernel.OnWrite(commands.OpEraseSchedule, eraseSchedule),
		kernel.OnRead(commands.OpGetSchedule, getSchedule),
		kernel.OnRead(commands.OpListSchedules, listSchedules),
	},
	Chores: []kernel.Chore{
		kernel.OnTimedChore(1030, runStep, dueSteps),
		kernel.OnPlannedChore(1031, adoptRules, newZoneWatch),
		kernel.OnTimedChore(1032, retime, dueRetimings),
	},
	Cleanup: kernel.Cleanup{SweepPrefix: states.key(), Sweep: func(tx *kernel.Txn, path kernel.Key) { removeIfDeleted(tx, path) }},
}

// table is by one of the spaces below. A path is a schedule's tenant, database, partition and name.
var table = kernel.Tables.Claim('S')

type space byte

const (
	states    space = iota // path; holds a statepb.Schedule
	bodies                 // path; holds a statepb.Message
	failing                // path
	wakes                  // time, path
	zones                  // zone; holds a statepb.ZoneRules
	members                // zone, path
	retimings              // zone; holds the path from which its members are yet to follow new rules
)

func (s space) key(parts ...byte) kernel.Key {
	return append(append(kernel.NewKey(table), byte(s)), parts...)
}

// changes is signalled when there is something new to wake for.
var changes = kernel.TopicOf(1<<32-1, uint64(table))

const second = 1e9

// schedule is a stored schedule with its place.
type schedule struct {
	statepb.Schedule
	path      kernel.Key
	partition kernel.PartitionName
	name      string
}

func pathOf(p kernel.PartitionName, name string) kernel.Key {
	return kernel.Key(nil).Name(p.Tenant).Name(p.Database).Name(p.Name).Last(name)
}

// at returns an empty schedule.
func at(path []byte) *schedule {
	names := strings.Split(string(path), "\x00")
	s := &schedule{partition: kernel.PartitionName{Tenant: names[0], Database: names[1], Name: names[2]}, name: names[3]}
	s.path = pathOf(s.partition, s.name)
	return s
}

// load returns nil if there is no such schedule. It moves the view to the schedule's database.
func load(v *kernel.View, path []byte) *schedule {
	if s := at(path); v.Load(states.key(path...), &s.Schedule) && !s.isDeleted(v) {
		return s
	}
	return nil
}

// isDeleted reports whether its queue, its partition or its database was deleted since it was put.
func (s *schedule) isDeleted(v *kernel.View) bool {
	// INVARIANT(schedules-go-with-their-queue): No schedule brings back a queue or a partition that was deleted.
	return s.Floor != s.queue(v).Floor()
}

func removeIfDeleted(tx *kernel.Txn, path []byte) {
	if s := at(path); tx.Load(states.key(path...), &s.Schedule) && s.isDeleted(&tx.View) {
		remove(tx, s)
		tx.Work += removalWork
	}
}

// removalWork is what removing a schedule costs, in rows.
const removalWork = 4

// queue also moves the view to the schedule's database.
func (s *schedule) queue(v *kernel.View) *kernel.Resource {
	v.Tenant, v.Database = s.partition.Tenant, s.partition.Database
	name := kernel.ResourceName{Tenant: v.Tenant, Database: v.Database, Kind: kernel.QueueKind, Name: s.Definition.Queue}
	return v.ResourceIn(v.PartitionNamed(s.partition.Name), v.Definition(name))
}

// body points into the view.
func (s *schedule) body(v *kernel.View) (data, headers []byte) {
	var m statepb.Message
	v.Decode(v.Get(bodies.key(s.path...)), &m)
	return m.Data, m.Headers
}

func (s *schedule) calendar(v *kernel.View) calendar.Calendar {
	return calendar.Calendar{Cron: s.Cron, Rules: rulesOf(v, s.Definition.TimeZone)}
}

func (s *schedule) through() calendar.Moment {
	return calendar.Moment{At: s.Through, Wall: s.ThroughWall}
}

func (s *schedule) moveTo(m calendar.Moment) { s.Through, s.ThroughWall = m.At, m.Wall }

// saveForNextTick stores the schedule, to wake at its next tick.
func (s *schedule) saveForNextTick(tx *kernel.Txn) {
	var wake int64
	if next := s.calendar(&tx.View).Next(s.through()).At; !s.Paused && next != calendar.Never {
		// INVARIANT(late-schedules-take-turns): One that has many ticks to make up waits behind the others that are due.
		wake = max(next*second, tx.Now)
	}
	s.Behind = wake == tx.Now
	s.save(tx, wake)
}

func (s *schedule) save(tx *kernel.Txn, wake int64) {
	s.setWake(tx, wake)
	tx.Save(states.key(s.path...), &s.Schedule)
}

func (s *schedule) setWake(tx *kernel.Txn, wake int64) {
	if s.Wake != 0 {
		tx.Writes.Delete(s.wakeKey())
	}
	if s.Wake = wake; wake != 0 {
		tx.Writes.Put(s.wakeKey(), []byte{})
		tx.Signal(changes)
	}
}

func (s *schedule) wakeKey() kernel.Key {
	return append(binary.BigEndian.AppendUint64(wakes.key(), uint64(s.Wake)), s.path...)
}

func splitWakeKey(rest []byte) (wake int64, path []byte) {
	return int64(binary.BigEndian.Uint64(rest)), rest[8:]
}

func (s *schedule) setError(tx *kernel.Txn, cause string) {
	if s.Error == "" {
		s.FailingSince = tx.Now
		tx.Writes.Put(failing.key(s.path...), []byte{})
	}
	s.Error = cause
}

func (s *schedule) clearError(tx *kernel.Txn) {
	if s.Error != "" {
		s.Error, s.FailingSince = "", 0
		tx.Writes.Delete(failing.key(s.path...))
	}
}
