package nemesis

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/disk"
	"github.com/keyload/keyload/jepsen/network"
	"github.com/keyload/keyload/jepsen/rig"
)

// A fault brings a condition about and leaves it in force. The episode heals it.
type fault struct {
	inflict   func(*episode, context.Context) error
	destroys  bool // A node loses its data.
	needsDisk bool
}

var faults = map[string]fault{
	"kill":       {inflict: (*episode).kill},
	"flap":       {inflict: (*episode).flap},
	"stop":       {inflict: (*episode).stop},
	"pause":      {inflict: (*episode).pause},
	"crash":      {inflict: (*episode).crash},
	"partition":  {inflict: (*episode).partition},
	"one-way":    {inflict: (*episode).oneWay},
	"delay":      {inflict: (*episode).delay},
	"clock":      {inflict: (*episode).clock},
	"transfer":   {inflict: (*episode).transfer},
	"install":    {inflict: (*episode).install},
	"clean":      {inflict: (*episode).clean},
	"compact":    {inflict: (*episode).compact},
	"slow-disk":  {inflict: (*episode).slowDisk, needsDisk: true},
	"hung-disk":  {inflict: (*episode).hungDisk, needsDisk: true},
	"full-disk":  {inflict: (*episode).fullDisk, needsDisk: true},
	"power":      {inflict: (*episode).power, needsDisk: true},
	"bit-flip":   {inflict: (*episode).bitFlip, destroys: true},
	"truncate":   {inflict: (*episode).truncate, destroys: true},
	"wipe":       {inflict: (*episode).wipe, destroys: true},
	"membership": {inflict: (*episode).membership, destroys: true},
}

// HungAfter is how long the nodes should be tuned to bear a hung disk before they stop.
const HungAfter = 8 * time.Second

// down kills nodes at the same moment.
func (e *episode) down(nodes ...*rig.Node) {
	for _, n := range nodes {
		e.excused[n] = e.excused[n] || n.Running()
		n.Signal(syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.Kill()
	}
}

func (e *episode) kill(ctx context.Context) error {
	nodes := e.some(ctx)
	e.note("kill -9 %s", names(nodes))
	e.down(nodes...)
	return nil
}

// flap kills nodes again and again while they start and recover.
func (e *episode) flap(ctx context.Context) error {
	nodes := e.some(ctx)
	e.note("kill and restart %s in quick succession", names(nodes))
	for range 3 + e.rng.IntN(4) {
		if err := errors.Join(e.restart(nodes...), e.hold(ctx, 10*time.Millisecond, 600*time.Millisecond)); err != nil {
			return err
		}
		e.down(nodes...)
		if disk.Supported && e.rng.IntN(3) == 0 {
			if err := e.cutPower(nodes); err != nil {
				return err
			}
		}
	}
	return nil
}

// stop requires a clean exit, unless another fault may be in the way. Then it soon kills.
func (e *episode) stop(ctx context.Context) error {
	alone, limit := len(e.record.Faults) == 1, 2*time.Second
	if alone {
		limit = recoveryLimit
	}
	for _, n := range e.some(ctx) {
		e.note("SIGTERM %s", n.Name)
		e.excused[n] = e.excused[n] || n.Running()
		ctx, cancel := context.WithTimeout(ctx, limit)
		err := n.Stop(ctx)
		cancel()
		if err != nil && alone {
			return err
		}
	}
	return nil
}

func (e *episode) pause(ctx context.Context) error {
	for _, n := range e.some(ctx) {
		e.note("pause %s", n.Name)
		n.Signal(syscall.SIGSTOP)
	}
	return nil
}

// awaitCrash gives nodes some time to reach the point at which they will die.
func (e *episode) awaitCrash(ctx context.Context, point string, nodes []*rig.Node, provoke func() error) error {
	for _, n := range nodes {
		if err := n.CrashAt(point); err != nil {
			return err
		}
	}
	if err := provoke(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	for _, n := range nodes {
		e.excused[n] = true
		select {
		case <-n.Exited():
		case <-ctx.Done():
		}
		if n.Armed(point) {
			e.note("%s did not reach %s", n.Name, point)
		} else {
			e.note("%s crashed %s", n.Name, point)
		}
	}
	if disk.Supported && e.rng.IntN(2) == 0 {
		return e.cutPower(nodes)
	}
	return nil
}

// CommitPoints are the fault.Points that a commit passes, in order.
var CommitPoints = []string{
	"before-log-write", "after-log-sync", "between-mutations", "after-apply",
	"before-checkpoint", "during-checkpoint", "after-checkpoint",
}

// CleaningPoints are those that the cleaner passes.
var CleaningPoints = []string{"before-cleaning", "during-scrub", "during-cleaning", "after-cleaning"}

func (e *episode) clean(ctx context.Context) error {
	return e.awaitCrash(ctx, CleaningPoints[e.rng.IntN(len(CleaningPoints))], e.some(ctx), func() error { return nil })
}

func (e *episode) crash(ctx context.Context) error {
	return e.awaitCrash(ctx, CommitPoints[e.rng.IntN(len(CommitPoints))], e.some(ctx), func() error { return nil })
}

// install has a node miss a compaction, which leaves it in need of a snapshot.
func (e *episode) install(ctx context.Context) error {
	n := e.shuffled(ctx)[0]
	e.down(n)
	return e.awaitCrash(ctx, "during-install", []*rig.Node{n}, func() error {
		if err := e.hold(ctx, time.Second, 1500*time.Millisecond); err != nil {
			return err
		}
		ask(ctx, e, commands.OpCompactCluster, &commands.PlainRequest{})
		return e.restart(n)
	})
}

func (e *episode) compact(ctx context.Context) error {
	return e.awaitCrash(ctx, "during-compact", e.some(ctx), func() error {
		ask(ctx, e, commands.OpCompactCluster, &commands.PlainRequest{})
		return nil
	})
}

func (e *episode) transfer(ctx context.Context) error {
	for range 1 + e.rng.IntN(3) {
		ask(ctx, e, commands.OpTransferLeadership, &commands.TransferRequest{})
	}
	return nil
}

var cut = network.Health{HoldRequests: true, HoldReplies: true}

// connect sets the links between n and each of peers, both ways.
func connect(health network.Health, n *rig.Node, peers ...*rig.Node) {
	for _, peer := range peers {
		n.Links[peer].Set(health)
		peer.Links[n].Set(health)
	}
}

func (e *episode) partition(ctx context.Context) error {
	nodes := e.shuffled(ctx)
	far := nodes[1:][:[]int{1, 2, 2}[e.rng.IntN(3)]]
	e.note("cut %s off from %s", nodes[0].Name, names(far))
	connect(cut, nodes[0], far...)
	return e.hold(ctx, 500*time.Millisecond, 1500*time.Millisecond)
}

func (e *episode) oneWay(ctx context.Context) error {
	n := e.shuffled(ctx)[0]
	requests, replies := network.Health{HoldRequests: true}, network.Health{HoldReplies: true}
	ways := []struct {
		what    string
		out, in network.Health
	}{
		{"hears but is not heard", requests, replies},
		{"is heard but does not hear", replies, requests},
		{"can be called but cannot call", cut, network.Health{}},
		{"can call but cannot be called", network.Health{}, cut},
	}
	way := ways[e.rng.IntN(len(ways))]
	e.note("%s %s", n.Name, way.what)
	for _, peer := range e.Rig.Others(n) {
		n.Links[peer].Set(way.out)
		peer.Links[n].Set(way.in)
	}
	return e.hold(ctx, 500*time.Millisecond, 1500*time.Millisecond)
}

func (e *episode) delay(ctx context.Context) error {
	for _, n := range e.some(ctx) {
		delay := time.Duration(5+e.rng.IntN(200)) * time.Millisecond
		e.note("delay %s by %s each way", n.Name, delay)
		connect(network.Health{Delay: delay}, n, e.Rig.Others(n)...)
	}
	return nil
}

// clock moves one clock by up to a year, or several by up to two seconds.
func (e *episode) clock(ctx context.Context) (err error) {
	nodes := e.some(ctx)
	most := 2 * time.Second
	if len(nodes) == 1 {
		most = []time.Duration{5 * time.Second, 5 * time.Hour, 365 * 24 * time.Hour}[e.rng.IntN(3)]
	}
	for _, n := range nodes {
		offset := (time.Duration(e.rng.Int64N(int64(2*most))) - most).Round(time.Millisecond)
		e.note("move the clock of %s by %s", n.Name, offset)
		err = errors.Join(err, n.SetClock(offset))
	}
	return err
}

func (e *episode) slowDisk(ctx context.Context) error {
	for _, n := range e.some(ctx) {
		delay := time.Duration(10+e.rng.IntN(400)) * time.Millisecond
		e.note("each sync on %s takes %s", n.Name, delay)
		n.Disk.Set(disk.Health{SyncDelay: delay})
	}
	return nil
}

func (e *episode) hungDisk(ctx context.Context) error {
	n := e.shuffled(ctx)[0]
	e.note("hang the disk of %s", n.Name)
	e.excused[n] = true
	n.Disk.Set(disk.Health{Hung: true})
	if e.rng.IntN(4) == 0 {
		return e.hold(ctx, HungAfter, HungAfter+time.Second)
	}
	return e.hold(ctx, time.Second, 3*time.Second)
}

func (e *episode) fullDisk(ctx context.Context) error {
	for _, n := range e.some(ctx) {
		atSync := e.rng.IntN(3) == 0
		e.note("fill the disk of %s (shown only at a sync: %v)", n.Name, atSync)
		n.Disk.Set(disk.Health{Full: !atSync, FullAtSync: atSync})
	}
	return nil
}

// power slows the disks first, so that the cut finds writes on their way.
func (e *episode) power(ctx context.Context) error {
	nodes := e.shuffled(ctx)[:[]int{1, 2, 3, 3}[e.rng.IntN(4)]]
	for _, n := range nodes {
		n.Disk.Set(disk.Health{SyncDelay: time.Duration(e.rng.IntN(30)) * time.Millisecond})
	}
	if err := e.hold(ctx, 100*time.Millisecond, 500*time.Millisecond); err != nil {
		return err
	}
	return e.cutPower(nodes)
}

func (e *episode) cutPower(nodes []*rig.Node) error {
	e.down(nodes...)
	for _, n := range nodes {
		luck := rand.New(rand.NewPCG(e.rng.Uint64(), 0))
		if e.rng.IntN(2) == 0 {
			luck = nil
		}
		discarded, err := n.CutPower(luck)
		if err != nil {
			return err
		}
		e.note("cut the power of %s, which loses %d unsynced bytes", n.Name, discarded)
	}
	return nil
}
