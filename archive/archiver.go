// Package archive keeps a cluster's bases and every committed entry in a folder or an S3 bucket, and
// restores any state that they hold. docs/archive.md describes it for operators.
package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"

	"github.com/keyload/keyload/archive/internal/bucket"
	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode"
)

// The defaults of a Config.
const (
	DefaultKeep      = 7 * 24 * time.Hour
	DefaultBaseEvery = 24 * time.Hour
)

const (
	// leadsEvery is how often a follower asks whether the archive has become its own.
	leadsEvery = 20 * time.Millisecond
	// failurePause comes between two tries to take up the archive.
	failurePause = 200 * time.Millisecond
	// logRepeatsAfter is how often a failure that lasts is logged.
	logRepeatsAfter = time.Minute
)

// Config says where and how a cluster archives. Every member needs the same.
type Config struct {
	// URL is a folder's path, or s3://BUCKET/PREFIX. Without one, there is no archive.
	URL string
	// Recipients are age public keys. With any, only their identities can read the data.
	Recipients []string
	// Keep is how far back a restore can go, at least.
	Keep time.Duration
	// BaseEvery is the time between two bases. It defaults to a day, or to Keep if that is less.
	BaseEvery time.Duration
}

// An Archiver writes the archive whenever its node leads.
type Archiver struct {
	cfg   Config
	store layout.Store
	log   *slog.Logger
	node  *raftnode.Node
	// hurry cuts the pause between two sends short, and rounds counts those that have succeeded.
	hurry  watch.Signal
	rounds atomic.Uint64

	mu       sync.Mutex
	failures [tasks]error
	logged   [tasks]time.Time
}

// A task fails and recovers by itself.
type task int

const (
	sendingLog task = iota
	takingBase
	expiring
	tasks
)

// New checks the settings of the node that has a data folder, and does not yet call on the store. It
// returns nil if there is no URL.
func New(cfg Config, data string, log *slog.Logger) (a *Archiver, err error) {
	switch {
	case cfg.URL == "" && (len(cfg.Recipients) > 0 || cfg.Keep != 0 || cfg.BaseEvery != 0):
		return nil, errors.New("the settings of an archive are given, but not its place; add --archive URL")
	case cfg.URL == "":
		return nil, nil
	case isWithin(strings.TrimPrefix(cfg.URL, "file://"), data):
		return nil, errors.New("the archive would be lost with the data folder that it is in; give --archive a place on another disk")
	case cfg.Keep != 0 && cfg.Keep < time.Second || cfg.BaseEvery != 0 && cfg.BaseEvery < time.Second:
		return nil, errors.New("--archive-keep and --archive-base-every must be a second or more")
	}
	cfg.Keep = cmp.Or(cfg.Keep, DefaultKeep)
	cfg.BaseEvery = cmp.Or(cfg.BaseEvery, min(DefaultBaseEvery, cfg.Keep))
	a = &Archiver{cfg: cfg, log: log, hurry: watch.NewSignal()}
	if len(cfg.Recipients) > 0 {
		// The library's error would repeat the text, which may be a secret key.
		if a.store.Recipients, err = age.ParseRecipients(strings.NewReader(strings.Join(cfg.Recipients, "\n"))); err != nil {
			return nil, errors.New("--archive-recipients takes public keys, which start with age1; `age-keygen -y FILE` prints that of an identity")
		}
		if _, err := age.Encrypt(io.Discard, a.store.Recipients...); err != nil {
			return nil, fmt.Errorf("--archive-recipients: %w", err)
		}
	}
	if a.store.Bucket, err = bucket.Open(cfg.URL, true); err != nil {
		return nil, err
	}
	return a, nil
}

func isWithin(location, dir string) bool {
	path, _ := filepath.Abs(location)
	dir, _ = filepath.Abs(dir)
	relative, err := filepath.Rel(dir, path)
	return !strings.Contains(location, "://") && err == nil && filepath.IsLocal(relative)
}

// Run archives whenever the node leads, until it stops.
func (a *Archiver) Run(node *raftnode.Node) {
	defer a.store.Bucket.Close()
	for a.node = node; ; {
		select {
		case <-node.Done():
			return
		case <-time.After(leadsEvery):
		}
		if term, leads := node.Leading(); !leads {
			continue
		} else if err := a.lead(term); err != nil {
			a.report(term, sendingLog, err)
			watch.Sleep(term, failurePause)
		}
	}
}

// Flush returns once the archive has all that the node has applied, unless the node does not lead, the
// archive fails, or the limit passes.
func (a *Archiver) Flush(node *raftnode.Node, limit time.Duration) {
	// A round that is under way may have begun too early.
	enough := a.rounds.Load() + 2
	watch.Poll(context.Background(), limit, func() bool {
		a.hurry.Notify()
		_, leads := node.Leading()
		status := node.Archive()
		return !leads || status.Error != "" || a.rounds.Load() >= enough && status.Index >= node.AppliedIndex()
	})
}

// report shows a task's failure, or with nil its recovery, in the status and the log.
func (a *Archiver) report(term context.Context, t task, err error) {
	if term.Err() != nil {
		return // It is the next leader's turn.
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil && time.Since(a.logged[t]) > logRepeatsAfter {
		a.logged[t] = time.Now()
		a.log.Error("the archive fails, and is being tried again; writes go on", "error", err)
	}
	a.failures[t] = err
	a.node.NoteArchived(func(p *raftnode.ArchiveProgress) {
		if p.Error = ""; cmp.Or(a.failures[:]...) != nil {
			p.Error = cmp.Or(a.failures[:]...).Error()
		}
	})
}
