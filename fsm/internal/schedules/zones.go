package schedules

import (
	"bytes"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/calendar"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

const (
	// compareEvery is how often the leader compares the cluster's rules with its own.
	compareEvery = int64(time.Minute)
	// zonesPerRound bounds the new rules that are proposed together.
	zonesPerRound = 32
)

var loadedRules = kernel.PerView[kernel.Memo[string, statepb.ZoneRules]]()

// rulesOf returns the view's one copy of the rules of a zone that a schedule uses.
func rulesOf(v *kernel.View, zone string) *statepb.ZoneRules {
	return loadedRules.Shared(v).Get(zone, func(rules *statepb.ZoneRules) {
		// INVARIANT(zone-rules-are-replicated): No replica decides or answers by its own zone data.
		if !v.Load(zones.key().Last(zone), rules) {
			rules.Offsets = []int32{0}
		}
	})
}

func saveRules(tx *kernel.Txn, zone string, rules *statepb.ZoneRules) {
	loaded := rulesOf(&tx.View, zone)
	loaded.Changes, loaded.Offsets = rules.Changes, rules.Offsets
	tx.Save(zones.key().Last(zone), rules)
}

func isUsed(v *kernel.View, zone string) bool { return v.Get(zones.key().Last(zone)) != nil }

// joinZone takes the rules only for a zone's first schedule. From then on the leader keeps them current.
func joinZone(tx *kernel.Txn, zone string, rules *statepb.ZoneRules, path kernel.Key) {
	if !isUsed(&tx.View, zone) {
		saveRules(tx, zone, rules)
	}
	tx.Writes.Put(append(members.key().Name(zone), path...), []byte{})
}

func leaveZone(tx *kernel.Txn, zone string, path kernel.Key) {
	if zone == "" {
		return
	}
	tx.Writes.Delete(append(members.key().Name(zone), path...))
	empty := true
	tx.Scan(members.key().Name(zone), func(_, _ []byte) bool {
		empty = false
		return false
	})
	if empty {
		tx.Writes.Delete(zones.key().Last(zone))
		tx.Writes.Delete(retimings.key().Last(zone))
	}
}

// newZoneWatch plans to replace the cluster's rules wherever this machine's differ.
func newZoneWatch() func(*kernel.View) []*statepb.Zone {
	var compared int64
	return func(v *kernel.View) (changed []*statepb.Zone) {
		if v.Now-compared < compareEvery {
			return nil
		}
		v.Scan(zones.key(), func(name, _ []byte) bool {
			zone := string(name)
			if own, err := calendar.LoadZone(zone); err == nil && !proto.Equal(own, rulesOf(v, zone)) {
				changed = append(changed, &statepb.Zone{Name: zone, Rules: own})
			}
			return len(changed) < zonesPerRound
		})
		if len(changed) == 0 {
			compared = v.Now
		}
		return changed
	}
}

func adoptRules(tx *kernel.Txn, m *statepb.Zone) {
	if !isUsed(&tx.View, m.Name) {
		return
	}
	saveRules(tx, m.Name, m.Rules)
	// INVARIANT(new-rules-reach-schedules): A schedule wakes for a tick that new rules bring forward.
	tx.Writes.Put(retimings.key().Last(m.Name), []byte{})
	tx.Signal(changes)
	tx.Position++
}

func dueRetimings(v *kernel.View, _ bool) (due []commands.Message, wait kernel.Wait) {
	v.Scan(retimings.key(), func(zone, _ []byte) bool {
		due = append(due, &statepb.Zone{Name: string(zone)})
		return false
	})
	wait.Topics = append(wait.Topics, changes)
	return due, wait
}

// retime has some more of a zone's schedules wake by its new rules.
func retime(tx *kernel.Txn, m *statepb.Zone) {
	progress := retimings.key().Last(m.Name)
	from := tx.Get(progress)
	if from == nil {
		return
	}
	var paths [][]byte
	tx.ScanFrom(members.key().Name(m.Name), from, func(path, _ []byte) bool {
		paths = append(paths, bytes.Clone(path))
		return len(paths) <= roundWork
	})
	if len(paths) > roundWork {
		tx.Writes.Put(progress, paths[roundWork])
	} else {
		tx.Writes.Delete(progress)
	}
	for _, path := range paths[:min(len(paths), roundWork)] {
		if s := load(&tx.View, path); s != nil {
			s.saveForNextTick(tx)
		}
	}
}
