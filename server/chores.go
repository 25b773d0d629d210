package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode"
)

const (
	foundEvery  = 5 * time.Millisecond
	choresEvery = time.Second
	// leadsEvery is how often a follower asks whether the timed chores have become its own.
	leadsEvery = 50 * time.Millisecond
	// chorePause leaves most of the log to callers while there is a backlog of chores.
	chorePause = time.Millisecond
)

// Chores take their turns at the log like callers, in classes that no operation has.
const (
	choreClass = iota + 1
	timedClass
)

// doChores proposes, while this node leads, the commands that no caller sends.
func (s *Server) doChores() {
	for watch.Sleep(s.lifetime, s.nextChores()) {
	}
}

// nextChores does what is due, and says how long to pause.
func (s *Server) nextChores() time.Duration {
	status, err := s.machine.Status()
	switch {
	case err == nil && status.Incarnation == "":
		if s.node.IsLeader() && s.node.Ready() { // A new cluster is then at its newest version.
			_ = s.propose(choreClass, [][]byte{fsm.Found(newIdentity(s.secrets.AdminKey))})
		}
		return foundEvery
	case !s.node.IsLeader():
		return choresEvery
	}
	switch did, err := s.choreRound(); {
	case err != nil:
		return s.pauseAfter(err)
	case did:
		return chorePause
	}
	return choresEvery
}

func (s *Server) choreRound() (did bool, err error) {
	s.planning.Lock()
	defer s.planning.Unlock()
	chores, err := s.machine.Chores(s.lifetime, s.node.Now())
	if err != nil {
		return false, err
	}
	return len(chores) > 0, s.propose(choreClass, chores)
}

// doTimedChores is doChores for those that must not be late. It wakes when one falls due.
func (s *Server) doTimedChores() {
	for hub := s.machine.Hub(); s.lifetime.Err() == nil; {
		if !s.node.IsLeader() {
			watch.Sleep(s.lifetime, leadsEvery)
			continue
		}
		ticket, pause := hub.Subscribe(), choresEvery // The cluster's time may jump meanwhile.
		start := time.Now()
		switch did, wait, err := s.timedRound(); {
		case err != nil:
			watch.Sleep(s.lifetime, s.pauseAfter(err))
		case did && wait.Unhurried:
			watch.Sleep(s.lifetime, min(time.Since(start), leadsEvery)+chorePause)
		case did:
			watch.Sleep(s.lifetime, chorePause)
		default:
			if !wait.Due.IsZero() {
				pause = min(pause, wait.Due.Sub(s.node.Now()))
			}
			hub.Wait(s.lifetime, ticket, wait.Topics, pause)
		}
	}
}

func (s *Server) timedRound() (did bool, wait fsm.Wait, err error) {
	chores, wait, err := s.machine.TimedChores(s.lifetime, s.node.Now(), s.node.LowDisk())
	if err != nil {
		return false, wait, err
	}
	return len(chores) > 0, wait, s.propose(timedClass, chores)
}

func (s *Server) pauseAfter(err error) time.Duration {
	if _, isBug := errors.AsType[*fsm.Bug](err); isBug || errors.Is(err, store.ErrCorrupt) {
		s.cfg.Logger.Error("background work, such as retention or schedules, met damage or a bug", "error", err)
		return time.Minute
	}
	return leadsEvery
}

// propose submits the chores together. What is not applied is due again later, here or elsewhere.
func (s *Server) propose(class uint32, chores [][]byte) (failure error) {
	ended := make(chan error, len(chores))
	for _, chore := range chores {
		s.node.Submit(raftnode.Command{Data: chore, Class: class}, func(_ raftnode.Result, err error) { ended <- err })
	}
	for range chores {
		failure = cmp.Or(failure, <-ended)
	}
	return failure
}

// Now is the cluster's time, as this node knows it.
func (s *Server) Now() time.Time { return s.node.Now() }

// AdvanceClock moves the cluster's time forward for good, and wakes whoever waits for it. It is for
// tests: see keyloadtest.
func (s *Server) AdvanceClock(to time.Time) {
	s.node.AdvanceClock(to)
	s.machine.WakeAll()
}

// FinishChores returns once no background work is due, such as retention or a schedule's tick. It says
// when the next tick is, if any.
func (s *Server) FinishChores(ctx context.Context) (next time.Time, err error) {
	for {
		if _, err := s.node.ReadBarrier(ctx); err != nil {
			return next, err
		}
		didTimed, wait, timedErr := s.timedRound()
		did, err := s.choreRound()
		if err = cmp.Or(timedErr, err); err != nil || !did && !didTimed {
			return wait.Due, err
		}
	}
}

func newIdentity(adminKey string) fsm.Identity {
	secret := make([]byte, 32)
	rand.Read(secret)
	return fsm.Identity{Incarnation: strings.ToLower(rand.Text()[:16]), Secret: secret, AdminKeyHash: apikey.Hash(adminKey)}
}
