package membership

import (
	"errors"
	"fmt"
)

// Package raftnode says what these mean to a caller.
var (
	ErrUnavailable = errors.New("unavailable")
	ErrUnknown     = errors.New("the outcome is unknown")
	ErrNoMember    = errors.New("no such member")
	ErrRefused     = errors.New("refused")
	ErrRemoved     = errors.New("this node is no longer a member of its cluster")

	ErrNoLeader  = fmt.Errorf("%w: no leader answers; check that a majority of the members is up and connected", ErrUnavailable)
	ErrNotLeader = fmt.Errorf("%w: leadership has moved; try again", ErrUnavailable)
)
