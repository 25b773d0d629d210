package fsm

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
)

// Identity is what one life of a cluster starts from. The caller draws the first two at random.
type Identity struct {
	Incarnation  string
	Secret       []byte
	AdminKeyHash []byte
}

// Status is where the state stands. Its Incarnation is empty until the cluster is founded.
type Status struct {
	Incarnation string
	Position    uint64
	Paused      bool
}

// Status reads this node's state.
func (m *Machine) Status() (status Status, err error) {
	err = m.inspect(context.Background(), time.Time{}, func(v *view) error {
		status = Status{Incarnation: v.incarnation(), Position: v.position, Paused: v.cluster.Paused}
		return nil
	})
	return status, err
}

// Found returns the command that founds a cluster. Only the first has an effect.
func Found(id Identity) []byte {
	return encodeChore(foundChore, &statepb.Founding{Incarnation: id.Incarnation, Secret: id.Secret, AdminKeyHash: id.AdminKeyHash})
}

func found(tx *txn, request []byte) {
	var m statepb.Founding
	if tx.decodeCopy(request, &m) && tx.incarnation() == "" {
		tx.beginLife(Identity{m.Incarnation, m.Secret, m.AdminKeyHash})
	}
}

// Reincarnate makes restored state a new, paused life of its cluster.
func Reincarnate(writes *store.Txn, now time.Time, id Identity) error {
	tx := new(txn)
	tx.begin(New(nil), writes, now)
	var adminKeys []string
	tx.scan(key{keyTable}, func(id, value []byte) bool {
		var stored statepb.Key
		if tx.decode(value, &stored) && stored.Principal == commands.Admin {
			adminKeys = append(adminKeys, string(id))
		}
		return true
	})
	// INVARIANT(restore-voids-admin-keys): No admin key of an earlier life works in the next.
	for _, id := range adminKeys {
		writes.Delete(keyKey(id))
	}
	tx.cluster.Paused = true
	tx.beginLife(id)
	tx.endLeases()
	tx.keep()
	return tx.err
}

func (tx *txn) beginLife(id Identity) {
	tx.cluster.Incarnations = append(tx.cluster.Incarnations, strings.Clone(id.Incarnation))
	// INVARIANT(restore-voids-tokens): Each life has its own secret, so no cursor or token outlives one.
	tx.cluster.Secret = bytes.Clone(id.Secret)
	tx.savePrincipal(commands.Admin, &statepb.Principal{Tenant: commands.Default})
	_, err := tx.addKey(commands.Admin, id.AdminKeyHash)
	tx.fail(err)
}

func resumeCluster(tx *txn, _ *commands.PlainRequest) (*commands.Done, error) {
	tx.cluster.Paused = false
	tx.saveCluster()
	return &commands.Done{}, nil
}

// saveCluster stores tx.cluster. Only a command that can no longer be refused may change that.
func (tx *txn) saveCluster() {
	tx.save(clusterKey, tx.cluster)
	tx.signal(accessChange)
}
