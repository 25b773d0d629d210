package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/fakes3"
	"github.com/keyload/keyload/jepsen/history"
)

const (
	// lagPromised is how soon a commit is in the archive while the store is healthy.
	lagPromised = 2 * time.Second
	watchEvery  = 50 * time.Millisecond
	// nearby is how many commits on each side of a restored position are looked up.
	nearby = 25
)

// A Disaster runs a bank on a cluster whose archive's store fails in turns. Then it destroys every disk,
// and checks what the archive restores.
type Disaster struct {
	bank
	store *fakes3.Server
	url   string
	// open is held to close the bank, so that no transfer is left with an unknown outcome.
	open sync.RWMutex
	shut bool

	mu sync.Mutex
	// acknowledged has some commits, and archived each rise of the position that any node reported.
	acknowledged, archived []sighting
	outages                []span
	struck                 time.Duration
}

// sighting is when a position was first seen.
type sighting struct {
	at       time.Duration
	position uint64
}

type span struct{ from, to time.Duration }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// NewDisaster takes a cluster that archives to a URL in the store.
func NewDisaster(s Session, store *fakes3.Server, url string) *Disaster {
	return &Disaster{bank: bank{Session: s}, store: store, url: url}
}

// Start implements Workload.
func (w *Disaster) Start(ctx context.Context) ([]Actor, error) {
	_, err := w.bank.Start(ctx)
	return []Actor{w.transferWhileOpen, w.transferWhileOpen, w.timeCommit, w.timeCommit}, err
}

func (w *Disaster) transferWhileOpen(ctx context.Context, rng *rand.Rand) error {
	w.open.RLock()
	defer w.open.RUnlock()
	if w.shut {
		return nil
	}
	return w.transfer(ctx, rng)
}

func (w *Disaster) timeCommit(ctx context.Context, _ *rand.Rand) error {
	receipt, err := w.Commit(ctx, appendTo("timed", 0))
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.acknowledged = append(w.acknowledged, sighting{w.history.Now(), receipt.Stamp.Position})
	}
	return err
}

// Watch asks every node how far the archive is, until ctx ends.
func (w *Disaster) Watch(ctx context.Context) {
	var nodes sync.WaitGroup
	for _, e := range w.endpoints {
		nodes.Go(func() {
			for Sleep(ctx, watchEvery) == nil {
				status, _ := Try(ctx, w.on(e), commands.OpGetClusterStatus, &commands.PlainRequest{})
				w.mu.Lock()
				if position := status.GetArchive().GetPosition(); position > w.lastArchived() {
					w.archived = append(w.archived, sighting{w.history.Now(), position})
				}
				w.mu.Unlock()
			}
		})
	}
	nodes.Wait()
}

// lastArchived leaves locking to the caller.
func (w *Disaster) lastArchived() uint64 {
	if len(w.archived) == 0 {
		return 0
	}
	return w.archived[len(w.archived)-1].position
}

// FailStore has the store fail in one way after another, with pauses between, until ctx ends.
func (w *Disaster) FailStore(ctx context.Context, rng *rand.Rand) {
	faults := []fakes3.Fault{fakes3.Busy, fakes3.Hangs, fakes3.LosesReply, fakes3.Denies, fakes3.Flaky, fakes3.CutsBodies}
	for next := rng.IntN(len(faults)); Sleep(ctx, 2*lagPromised+time.Duration(rng.Int64N(int64(lagPromised)))) == nil; next++ {
		began := w.history.Now()
		w.store.Set(faults[next%len(faults)])
		_ = Sleep(ctx, time.Duration(rng.Int64N(int64(5*time.Second)))) // It is healed in any case.
		w.store.Set(fakes3.None)
		w.mu.Lock()
		w.outages = append(w.outages, span{began, w.history.Now()})
		w.mu.Unlock()
	}
}

// Strike kills all nodes and empties their folders, while the other callers go on.
func (w *Disaster) Strike(ctx context.Context) (err error) {
	w.open.Lock()
	w.shut = true
	w.open.Unlock()
	for seen := 0; seen == 0 && err == nil; err = Sleep(ctx, watchEvery) {
		w.mu.Lock()
		seen = len(w.archived)
		w.mu.Unlock()
	}
	w.struck = w.history.Now()
	for _, n := range w.rig.Nodes {
		n.Signal(syscall.SIGKILL)
	}
	for _, n := range w.rig.Nodes {
		err = errors.Join(err, n.Wipe())
	}
	return err
}

// Lags gives the longest time from a commit's receipt to its being reported as archived, while the store was
// healthy: outside the cluster's own faults, and with those too.
func (w *Disaster) Lags() (calm, overall time.Duration) {
	for _, commit := range w.acknowledged {
		allowed := span{commit.at, commit.at + lagPromised}
		if slices.ContainsFunc(w.outages, allowed.overlaps) {
			continue
		}
		lag := w.struck - commit.at
		if i := slices.IndexFunc(w.archived, func(s sighting) bool { return s.position >= commit.position }); i >= 0 {
			lag = w.archived[i].at - commit.at
		}
		overall = max(overall, lag)
		if !slices.ContainsFunc(w.history.Episodes(), func(e history.Episode) bool { return allowed.overlaps(span{e.Start, e.Served}) }) {
			calm = max(calm, lag)
		}
	}
	return calm, overall
}

// Check restores the latest point and ten others, each through the command line.
func (w *Disaster) Check(ctx context.Context) error {
	if err := w.keyload(ctx, "backup", "verify", w.url); err != nil {
		return err
	}
	positions, err := w.restorable(ctx)
	if err != nil {
		return err
	}
	err = w.checkRestore(ctx, "latest", func(s Session, position uint64) error {
		if position < w.lastArchived() {
			return fmt.Errorf("it ends at position %d, but %d was reported as archived", position, w.lastArchived())
		}
		return errors.Join(w.audit(ctx, s, position), w.auditReceipts(ctx, s, position, len(w.ledger.all())))
	})
	for i := 0; i < 10 && err == nil; i++ {
		wanted := pick(positions)
		flags := []string{"--position", fmt.Sprint(wanted), fmt.Sprint("--exact=", i > 0)}
		err = w.checkRestore(ctx, fmt.Sprint(i, "-at-", wanted), func(s Session, position uint64) error {
			if position != wanted {
				return fmt.Errorf("it is at position %d", position)
			}
			return errors.Join(w.audit(ctx, s, position), w.auditReceipts(ctx, s, position, nearby))
		}, flags...)
	}
	return err
}

// restorable lists the positions that the archive offers, from the bank's opening on.
func (w *Disaster) restorable(ctx context.Context) (positions []uint64, err error) {
	reader, err := archive.Open(w.url)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	listing, err := reader.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range listing.Incarnations[0].Ranges {
		for position := max(r.From.Position, w.acknowledged[0].position); position <= r.To.Position; position++ {
			positions = append(positions, position)
		}
	}
	return positions, unless(errors.New("the archive has no position after the first commit"), len(positions) > 0)
}

func (w *Disaster) checkRestore(ctx context.Context, name string, check func(Session, uint64) error, flags ...string) error {
	if err := w.restored(ctx, filepath.Join(w.rig.Dir, "restored-"+name), append(flags, w.url), check); err != nil {
		return fmt.Errorf("the restore %s: %w", name, err)
	}
	return nil
}

// auditReceipts checks that s knows the acknowledged commits up to a position and no later one, for some on each side.
func (w *Disaster) auditReceipts(ctx context.Context, s Session, through uint64, each int) error {
	accepted := slices.DeleteFunc(w.ledger.all(), func(d decided) bool { return d.position() == 0 || !d.lasts() })
	slices.SortFunc(accepted, func(a, b decided) int { return int(a.position()) - int(b.position()) })
	cut, _ := slices.BinarySearchFunc(accepted, through+1, func(d decided, position uint64) int { return int(d.position()) - int(position) })
	lookups, ctx := errgroup.WithContext(ctx)
	lookups.SetLimit(16)
	for _, commit := range accepted[max(cut-each, 0):min(cut+each, len(accepted))] {
		lookups.Go(func() error {
			meta := commit.request.Meta
			_, err := Settle(ctx, s, commands.OpGetReceipt, &commands.PlainRequest{Meta: &commands.Meta{CommandId: meta.CommandId, Database: meta.Database, Partition: meta.Partition}})
			if err != nil && !errors.Is(err, commands.NotFound) {
				return err
			}
			return unless(fmt.Errorf("command %s took position %d, and is known: %t", meta.CommandId, commit.position(), err == nil), (err == nil) == (commit.position() <= through))
		})
	}
	return lookups.Wait()
}
