package fsm_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
)

func (r *replica) sendf(operation, format string, args ...any) commands.Message {
	r.t.Helper()
	reply, err := r.send(operation, fmt.Sprintf(format, args...))
	r.must(err)
	return reply
}

// ticksIn returns when the ready messages of a queue fell due.
func (r *replica) ticksIn(queue string) (ticks []time.Time) {
	for cursor, more := "", true; more; {
		page := r.sendf("queues/list", `{"queue":%q,"state":"ready","limit":1000,"cursor":%q}`, queue, cursor).(*commands.MessageList)
		for _, m := range page.Messages {
			ticks = append(ticks, m.Due.AsTime())
		}
		cursor, more = page.More.GetCursor(), page.More.GetHasMore()
	}
	return ticks
}

// modelSchedule ticks at each multiple of its period.
type modelSchedule struct {
	period         time.Duration
	missed         string
	exists, paused bool
	through        time.Time
	enqueued       []time.Time
}

func (s *modelSchedule) next() time.Time { return s.through.Truncate(s.period).Add(s.period) }

func (s *modelSchedule) run(now time.Time, blocked bool) {
	missed := func(tick time.Time) bool { return now.Truncate(time.Second).Sub(tick) > time.Minute }
	for s.exists && !s.paused && !s.next().After(now) {
		tick := s.next()
		if missed(tick) && s.missed != "all" {
			tick = now.Truncate(s.period)
		}
		if !missed(tick) || s.missed != "skip" {
			if blocked {
				return
			}
			s.enqueued = append(s.enqueued, tick)
		}
		s.through = tick
	}
}

// TestSchedulesAgainstAModel has leaders propose steps twice, late, or after the schedule has changed.
func TestSchedulesAgainstAModel(t *testing.T) {
	lines := map[time.Duration]string{20 * time.Second: "*/20 * * * * *", time.Minute: "* * * * *", 5 * time.Minute: "*/5 * * * *"}
	rapid.Check(t, func(rt *rapid.T) {
		r, other := newReplica(rt, t.TempDir()), newReplica(rt, t.TempDir())
		r.followers = []*replica{other}
		defer r.close()
		defer other.close()
		model := map[string]*modelSchedule{"a": {}, "b": {}}
		var stale [][]byte
		some := func(rt *rapid.T) (string, *modelSchedule) {
			name := rapid.SampledFrom([]string{"a", "b"}).Draw(rt, "schedule")
			return name, model[name]
		}
		rt.Repeat(map[string]func(*rapid.T){
			"put": func(rt *rapid.T) {
				name, s := some(rt)
				if from := r.now; !s.exists || s.next().After(from) {
					s.through = from
				} else {
					s.through = s.next().Add(-time.Second)
				}
				s.exists, s.missed = true, rapid.SampledFrom([]string{"once", "skip", "all"}).Draw(rt, "missed")
				s.period = rapid.SampledFrom([]time.Duration{20 * time.Second, time.Minute, 5 * time.Minute}).Draw(rt, "period")
				r.sendf("schedules/put", `{"schedule":%q,"queue":%[1]q,"cron":%q,"time_zone":%q,"missed":%q,"data":1}`,
					name, lines[s.period], rapid.SampledFrom([]string{"UTC", "Asia/Kathmandu"}).Draw(rt, "zone"), s.missed)
			},
			"change": func(rt *rapid.T) {
				name, s := some(rt)
				verb := rapid.SampledFrom([]string{"pause", "resume", "resume", "delete"}).Draw(rt, "verb")
				if _, err := r.send("schedules/"+verb, `{"schedule":"`+name+`"}`); (err == nil) != s.exists {
					rt.Fatalf("%s: %v", verb, err)
				}
				if verb == "resume" && s.paused {
					s.through = r.now
				}
				s.paused, s.exists = s.exists && verb == "pause", s.exists && verb != "delete"
			},
			"wait": func(rt *rapid.T) {
				r.now = r.now.Add(rapid.SampledFrom([]time.Duration{700 * time.Millisecond, 19 * time.Second, time.Minute, 17 * time.Minute}).Draw(rt, "time"))
				stale = append(stale, r.timedChores()...)
			},
			"low disk": func(*rapid.T) {
				for _, lowDisk := range []bool{true, false} {
					r.lowDisk = lowDisk
					r.runChores()
					for _, s := range model {
						s.run(r.now, lowDisk)
					}
					if lowDisk {
						r.now = r.now.Add(time.Minute) // The longest that a failing schedule waits.
					}
				}
			},
			"lead": func(rt *rapid.T) {
				if rapid.IntRange(0, 19).Draw(rt, "disturb") == 19 {
					other.install()
				}
				_, err := r.apply(slices.Concat(stale, r.timedChores(), stale)...)
				r.must(err)
				r.runChores()
				for _, s := range model {
					s.run(r.now, false)
				}
			},
			"": func(rt *rapid.T) {
				for name, s := range model {
					if got := r.ticksIn(name); !slices.EqualFunc(got, s.enqueued, time.Time.Equal) {
						rt.Fatalf("%s enqueued %v, not %v", name, got, s.enqueued)
					}
				}
			},
		})
		if r.digest() != other.digest() {
			rt.Fatal("the replicas differ")
		}
	})
}

func TestBackloggedSchedulesHoldUpNobody(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	for i := range 600 {
		r.sendf("schedules/put", `{"schedule":"s%d","cron":"* * * * * *","missed":"all","queue":"backlog","data":1}`, i)
	}
	r.sendf("schedules/put", `{"schedule":"punctual","cron":"0 9 3 * *","queue":"punctual","data":1}`)
	r.now = r.now.Add(24 * time.Hour)
	for round, before := 1, 0; round <= 8; round++ {
		_, err := r.apply(r.timedChores()...)
		r.must(err)
		r.now = r.now.Add(time.Millisecond)
		after := len(r.ticksIn("backlog"))
		if after == before || after-before > 256+32 {
			t.Fatalf("round %d enqueued %d", round, after-before)
		}
		before = after
	}
	if got := r.ticksIn("punctual"); len(got) != 1 {
		t.Fatalf("behind the backlog, the punctual schedule enqueued %v", got)
	}
}

// installZone gives this machine a zone that is some hours east of UTC.
func installZone(t *testing.T, name string, hours int) {
	file := append([]byte("TZif"), make([]byte, 16)...)
	for _, number := range []int{0, 0, 0, 0, 1, 2, hours * 3600} {
		file = binary.BigEndian.AppendUint32(file, uint32(number))
	}
	if err := os.WriteFile(filepath.Join(os.Getenv("ZONEINFO"), name), append(file, 0, 0, 'Z', 0), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestNewZoneRulesReachSchedulesThroughTheLog(t *testing.T) {
	const schedules = 300 // More than one step retimes.
	r := newReplica(t, t.TempDir())
	defer r.close()
	installZone(t, "Atlantis", 0)
	for i := range schedules {
		r.sendf("schedules/put", `{"schedule":"s%d","cron":"0 12 * * *","time_zone":"Atlantis","queue":"q","data":1}`, i)
	}
	expect := func(next string, enqueued int) {
		t.Helper()
		info := r.sendf("schedules/get", `{"schedule":"s99"}`).(*commands.FoundSchedule).Info
		if got := info.Next[0].AsTime().Format("02 15:04"); got != next || len(r.ticksIn("q")) != enqueued {
			t.Fatalf("the next tick is %s, after %d messages; want %s, after %d", got, len(r.ticksIn("q")), next, enqueued)
		}
	}
	installZone(t, "Atlantis", 2)
	expect("02 12:00", 0)
	r.runChores()
	expect("02 10:00", 0)
	r.now = r.now.Add(time.Hour)
	r.runChores()
	expect("03 10:00", schedules)

	// Today's noon has had its tick, and new rules that bring it again give it no second one.
	installZone(t, "Atlantis", -1)
	r.now = r.now.Add(time.Minute)
	r.runChores()
	r.now = r.now.Add(4 * time.Hour)
	r.runChores()
	expect("03 13:00", schedules)
}

func TestGaugesShowFailingAndOverdueSchedules(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	for partition := range strings.SplitSeq("eu us", " ") {
		r.sendf("schedules/put", `{"partition":%q,"schedule":"s","cron":"* * * * *","queue":"q","data":1}`, partition)
	}
	expect := func(want string) {
		t.Helper()
		gauges, err := r.machine.Gauges(context.Background(), r.now)
		if got := fmt.Sprint(gauges.FailingSchedules, gauges.SchedulesOverdue, err); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	r.now, r.lowDisk = r.now.Add(70*time.Second), true
	expect("map[] 10s <nil>")
	r.runChores()
	expect("map[[default default s]:2] 0s <nil>")
	r.now, r.lowDisk = r.now.Add(time.Second), false
	r.runChores()
	expect("map[] 0s <nil>")
}

func TestTheLeaderWakesForItsNextTick(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	ticket := r.machine.Hub().Subscribe()
	_, idle, err := r.machine.TimedChores(context.Background(), r.now, false)
	r.must(err)
	r.sendf("schedules/put", `{"schedule":"s","cron":"@hourly","queue":"q","data":1}`)
	if !idle.Due.IsZero() || !r.machine.Hub().Wait(context.Background(), ticket, idle.Topics, 0) {
		t.Fatalf("a leader that waits for %v sleeps through a new schedule", idle)
	}
	if due, wait, err := r.machine.TimedChores(context.Background(), r.now, false); len(due) > 0 || wait.Due.Sub(r.now) != time.Hour {
		t.Fatalf("got %d chores, %v, %v; want none for an hour", len(due), wait, err)
	}
}
