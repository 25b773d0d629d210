package server

import (
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/store"
)

const (
	foundEvery  = 5 * time.Millisecond
	choresEvery = time.Second
	// chorePause leaves most of the log to callers while there is a backlog of chores.
	chorePause = time.Millisecond
)

// doChores proposes, while this node leads, the commands that no caller sends.
func (s *Server) doChores() {
	for {
		select {
		case <-time.After(s.nextChores()):
		case <-s.lifetime.Done():
			return
		}
	}
}

// nextChores does what is due, and says how long to pause.
func (s *Server) nextChores() time.Duration {
	status, err := s.machine.Status()
	switch {
	case err == nil && status.Incarnation == "":
		if s.node.IsLeader() && s.node.Ready() { // A new cluster is then at its newest version.
			s.propose(fsm.Found(newIdentity(s.secrets.AdminKey)))
		}
		return foundEvery
	case !s.node.IsLeader():
		return choresEvery
	}
	chores, err := s.machine.Chores(s.lifetime, s.node.Now())
	if errors.Is(err, store.ErrCorrupt) {
		s.cfg.Logger.Error("topic retention met damage", "error", err)
		return time.Minute
	}
	if len(chores) > 0 && s.propose(chores...) {
		return chorePause
	}
	return choresEvery
}

// propose reports whether all were applied. What was not is due again later, here or elsewhere.
func (s *Server) propose(chores ...[]byte) bool {
	for _, chore := range chores {
		if _, _, err := s.node.Propose(s.lifetime, chore); err != nil {
			return false
		}
	}
	return true
}

func newIdentity(adminKey string) fsm.Identity {
	secret := make([]byte, 32)
	rand.Read(secret)
	return fsm.Identity{Incarnation: strings.ToLower(rand.Text()[:16]), Secret: secret, AdminKeyHash: apikey.Hash(adminKey)}
}
