package api

import (
	"context"
	"errors"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

// checkVersion refuses a request that uses anything that came after the cluster's version.
func (r *Request) checkVersion() error {
	node := r.service.node
	if node.Version() >= fsm.Version {
		return nil
	}
	if _, err := r.call.Op.VersionOf(r.call.Request, node.Version()); err == nil {
		return nil
	}
	// INVARIANT(raise-known-everywhere): A node catches up before it refuses a request as too new.
	if _, err := node.ReadBarrier(context.Background()); err != nil {
		return err
	}
	_, err := r.call.Op.VersionOf(r.call.Request, node.Version())
	if tooNew, ok := errors.AsType[*commands.VersionError](err); ok {
		older, silent := node.HoldingBack(tooNew.Since)
		return heldBack(tooNew, older, silent)
	}
	return err
}

// heldBack says what keeps the cluster from the version that a request needs.
func heldBack(tooNew *commands.VersionError, older, silent []string) *commands.Problem {
	var steps []string
	if len(older) > 0 {
		steps = append(steps, "upgrade "+strings.Join(older, " and "))
	}
	if len(silent) > 0 {
		steps = append(steps, "start or remove "+strings.Join(silent, " and "))
	}
	if len(steps) == 0 {
		return commands.Unavailable.Errorf("%v, which the cluster is about to reach; try again", tooNew)
	}
	return commands.FormatUnsupported.Errorf("%v, which the cluster reaches once every member supports it; %s", tooNew, strings.Join(steps, ", and "))
}
