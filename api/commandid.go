package api

import (
	"errors"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/raftnode"
)

// How long the command IDs last that the node makes up. Those of receives come in great numbers.
const (
	writeIDLifetime    = time.Hour
	dispatchIDLifetime = 10 * time.Minute
)

// makeUpID gives the request a new command ID.
func (r *Request) makeUpID() {
	lifetime := writeIDLifetime
	if r.call.Op.Dispatch {
		lifetime = dispatchIDLifetime
	}
	r.call.Request.GetMeta().CommandId, r.madeUpID = commands.NewExpiringID(r.service.node.Now().Add(lifetime)), true
}

// expired words the log's refusal of an ID that is past its deadline.
func (r *Request) expired(result raftnode.Result, refusal *commands.Problem) error {
	switch {
	// INVARIANT(resent-expiry-is-unknown): CommandExpired says that the caller's attempt did nothing, so the
	// node does not answer it after a try of its own that may have been applied.
	case result.Resent:
		return r.unknownOutcome(errors.New("its ID expired before that was confirmed"))
	case r.madeUpID && !r.call.Op.Dispatch: // A receive goes on under another.
		return commands.Unavailable.Errorf("the cluster's clock leapt ahead, and nothing was done; send the request again")
	}
	return refusal
}
