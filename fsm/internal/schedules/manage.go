package schedules

import (
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/calendar"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func putOperation() kernel.Operation {
	op := kernel.OnWrite(commands.OpPutSchedule, putSchedule)
	op.Resolve, op.Grows = resolve, true
	return op
}

func resolve(request commands.Request) (commands.Message, error) {
	d := request.(*commands.PutScheduleRequest).Definition
	cron, err := calendar.Parse(d.Cron)
	if err != nil {
		return nil, commands.Validation.Errorf("%s %v", "the cron line", err)
	}
	rules, err := calendar.LoadZone(d.TimeZone)
	if err != nil {
		return nil, commands.Validation.Errorf("%s %q %v", "the time zone", d.TimeZone, err)
	}
	return &statepb.Calendar{Cron: cron, Rules: rules}, nil
}

func putSchedule(tx *kernel.Txn, m *commands.PutScheduleRequest) (*commands.Done, error) {
	d := m.Definition
	queue, err := tx.Open(kernel.QueueKind, d.Queue, kernel.MayWrite)
	if err != nil {
		return nil, err
	}
	if err := checkHeaders(d.Headers); err != nil {
		return nil, err
	}
	var resolved statepb.Calendar
	if !tx.DecodeCopy(tx.Resolved, &resolved) || resolved.Cron == nil {
		tx.Damaged("schedules/put came without its calendar")
		return nil, tx.Err
	}
	path, from := pathOf(queue.Partition.PartitionName, m.Schedule), tx.Now/second
	s := load(&tx.View, path)
	if s == nil {
		removeIfDeleted(tx, path)
		s = at(path)
	} else if err := mayReplace(&tx.View, s); err != nil {
		return nil, err
	} else {
		// INVARIANT(put-keeps-due-ticks): Putting a schedule again loses no tick that is due, and repeats none.
		from = min(from, s.calendar(&tx.View).Next(s.through()).At-1)
	}
	tx.Modify(queue)
	tx.Save(bodies.key(path...), &statepb.Message{Data: d.Data, Headers: d.Headers})
	s.BodyBytes, d.Data, d.Headers = uint32(len(d.Data)+len(d.Headers)), nil, nil
	if zone := s.Definition.GetTimeZone(); zone != d.TimeZone {
		leaveZone(tx, zone, path)
		joinZone(tx, d.TimeZone, resolved.Rules, path)
		s.ThroughWall = 0
	}
	s.Definition, s.Cron, s.Owner, s.Floor = d, resolved.Cron, tx.Caller.Principal, queue.Floor()
	s.startFrom(tx, from)
	return &commands.Done{}, nil
}

func checkHeaders(headers []byte) (err error) {
	kernel.Members(kernel.ParseJSON(headers), func(name string, _, _ gjson.Result) bool {
		if name == scheduleHeader || name == tickHeader {
			err = commands.Validation.Errorf("a schedule sets the header %q itself; give yours another name", name)
		}
		return err == nil
	})
	return err
}

// startFrom stores the schedule with no error, and with the ticks after a second still to come.
func (s *schedule) startFrom(tx *kernel.Txn, from int64) {
	m := s.calendar(&tx.View).Moment(from)
	s.moveTo(calendar.Moment{At: max(m.At, s.Through), Wall: max(m.Wall, s.ThroughWall)})
	s.clearError(tx)
	s.saveForNextTick(tx)
}

func maySee(v *kernel.View, queue *kernel.Resource) bool {
	return v.MayWatch(queue) || v.Allows(queue, kernel.MayWrite)
}

func mayChange(v *kernel.View, queue *kernel.Resource) error {
	if v.Allows(queue, kernel.MayManage) {
		return v.Require(queue, kernel.MayManage)
	}
	return v.Require(queue, kernel.MayWrite)
}

func mayReplace(v *kernel.View, s *schedule) error {
	queue := s.queue(v)
	if !maySee(v, queue) {
		return commands.PermissionDenied.Errorf("schedule %q is for a queue that this key may not use; choose another name", s.name)
	}
	if err := mayChange(v, queue); err != nil {
		return err
	}
	// Whoever read it without its protected fields, and put it back, would drop them unawares.
	if _, _, redacted := s.shownBody(v, queue); redacted && s.Owner != v.Caller.Principal {
		return v.Require(queue, kernel.MayRaw)
	}
	return nil
}

// find returns a schedule of the request's partition.
func find(v *kernel.View, name string) (*schedule, error) {
	s := load(v, pathOf(v.Partition().PartitionName, name))
	// INVARIANT(schedules-need-grants): Without a grant on its queue, a schedule is as if it were not there.
	if s == nil || !maySee(v, s.queue(v)) {
		return nil, commands.NotFound.Errorf("this partition has no schedule %q that this key may see; find it with schedules/list", name)
	}
	return s, nil
}

func changing(change func(*kernel.Txn, *schedule)) func(*kernel.Txn, *commands.ScheduleRequest) (*commands.Done, error) {
	return func(tx *kernel.Txn, m *commands.ScheduleRequest) (*commands.Done, error) {
		s, err := find(&tx.View, m.Schedule)
		if err != nil {
			return nil, err
		}
		if err := mayChange(&tx.View, s.queue(&tx.View)); err != nil {
			return nil, err
		}
		change(tx, s)
		return &commands.Done{}, nil
	}
}

func pause(tx *kernel.Txn, s *schedule) {
	s.Paused = true
	s.clearError(tx)
	s.save(tx, 0)
}

func resume(tx *kernel.Txn, s *schedule) {
	if s.Paused {
		s.Paused = false
		s.startFrom(tx, tx.Now/second)
	}
}

func deleteSchedule(tx *kernel.Txn, s *schedule) {
	tx.Undoable(kernel.Deletes)
	remove(tx, s)
}

func remove(tx *kernel.Txn, s *schedule) {
	s.clearError(tx)
	s.setWake(tx, 0)
	leaveZone(tx, s.Definition.TimeZone, s.path)
	tx.Writes.Delete(bodies.key(s.path...))
	tx.Writes.Delete(states.key(s.path...))
}
