package fsm

import (
	"time"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/lifecycle"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
)

// Identity is what one incarnation of a cluster starts from. The caller draws the first two at random.
type Identity struct {
	Incarnation  string
	Secret       []byte
	AdminKeyHash []byte
}

func (id Identity) message() *statepb.Founding {
	return &statepb.Founding{Incarnation: id.Incarnation, Secret: id.Secret, AdminKeyHash: id.AdminKeyHash}
}

// Found returns the command that founds a cluster. Only the first has an effect.
func Found(id Identity) []byte {
	return wire.AppendMessage(nil, choreCommand(1, lifecycle.FoundChore, id.message()))
}

// Reincarnate makes restored state a new, paused incarnation of its cluster.
func Reincarnate(writes *store.Txn, now time.Time, id Identity) error {
	tx := new(kernel.Txn)
	tx.Begin(new(kernel.CallerCache), writes, writes.Applied().Version, now)
	defer tx.End()
	lifecycle.Restore(tx, id.message())
	for _, s := range subjects {
		if s.Restored != nil {
			s.Restored(tx)
		}
	}
	tx.Keep()
	return tx.Err
}
