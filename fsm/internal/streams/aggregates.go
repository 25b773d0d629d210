package streams

import (
	"cmp"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

func replayStream(v *kernel.View, m *commands.ReplayRequest) (*commands.Replay, error) {
	set, err := v.Open(kernel.SetKind, m.Set, kernel.MayReplay)
	if err != nil {
		return nil, err
	}
	s, err := LoadAt(v, set, m.Stream, m.Generation)
	if err != nil {
		return nil, err
	}
	stored := loadSnapshots(v, s)
	reply := &commands.Replay{Cut: v.Cut(), Head: showHead(&s.Head), SnapshotVersion: stored.version}
	if m.HeadOnly {
		reply.ErasedVersion = new(stored.erasedVersion)
		return reply, nil
	}
	if len(stored.all) > 0 && !m.FromStart {
		own := stored.of(m.Reducer, m.StateSchema)
		if own == nil {
			return nil, commands.FormatUnsupported.Errorf("the snapshot is from reducer %q with state_schema %d; replay with from_start, and store a new one",
				stored.all[0].Reducer, stored.all[0].StateSchema)
		}
		reply.Snapshot = &commands.Snapshot{Version: own.Version, Revision: own.Revision, State: own.State, SkippedTypes: own.SkippedTypes}
	}
	after := reply.Snapshot.GetRevision()
	tail, limit := s.Head.Revision-after, cmp.Or(m.MaxEvents, commands.MaxWork)
	switch {
	case after > s.Head.Revision:
		v.Damaged("the snapshot of %s is past its head", s)
		return nil, v.Err
	case after < s.Head.Purged:
		return nil, commands.HistoryUnavailable.Errorf("%s is purged through revision %d; store a snapshot at that revision or later", s, s.Head.Purged)
	case m.Partial:
		return replayPart(v, s, reply, limit)
	case tail > uint64(limit):
		return nil, commands.BudgetExceeded.Errorf("%d events follow the snapshot, and the limit is %d; read them in pages, and store a later snapshot", tail, limit)
	}
	size := 0
	Walk(v, s.History().Expecting(int(tail)), after, s.Head.Revision, false, func(e *Event) bool {
		// INVARIANT(replay-is-whole): A replay has every event after its snapshot, with its body, or fails.
		if e.Erased {
			err = commands.HistoryUnavailable.Errorf("revision %d of %s is erased; store a snapshot at that revision or later", e.Revision, s)
		}
		reply.Events, size = append(reply.Events, Show(v, set, e)), size+e.SizeVT()
		return err == nil && v.Spend(e.Size) && size <= commands.MaxReplyBytes
	})
	if err != nil {
		return nil, err
	}
	if uint64(len(reply.Events)) < tail || v.Encoding.Size(reply) > commands.MaxReplyBytes {
		return nil, commands.BudgetExceeded.Errorf("the snapshot and its tail are larger than %d MiB; read the events in pages, and store a later snapshot", commands.MaxReplyBytes>>20)
	}
	return reply, nil
}

// replayPart adds as many of the events after a reply's snapshot as fit.
func replayPart(v *kernel.View, s *Stream, reply *commands.Replay, limit uint32) (*commands.Replay, error) {
	p := kernel.NewPage[*commands.Event](limit, 0)
	Walk(v, s.History().Expecting(p.Limit()), reply.Snapshot.GetRevision(), s.Head.Revision, false, func(e *Event) bool {
		p.Add(Show(v, s.Resource, e))
		return v.Spend(e.Size) && !p.Full()
	})
	return kernel.FitPage(v, p, func(events []*commands.Event) *commands.Replay {
		reply.Events = events
		return reply
	})
}
