package snapshot

import (
	"bytes"

	"github.com/keyload/keyload/internal/store"
)

// contentCheck is a store.Sink that checks that a snapshot's operations are such as an export
// produces, so that a snapshot that verifies also restores.
type contentCheck struct {
	table     func(key, value []byte) error
	refusal   error // From table.
	malformed bool

	hasKey    bool
	key, list []byte // The last of each.
	position  uint64
}

func (c *contentCheck) require(ok bool) { c.malformed = c.malformed || !ok }

func (c *contentCheck) Put(key, value []byte) {
	c.require(len(key) <= store.MaxKeyBytes && (!c.hasKey || bytes.Compare(c.key, key) < 0))
	c.key, c.hasKey = append(c.key[:0], key...), true
	if c.table != nil && c.refusal == nil && !c.malformed {
		c.refusal = c.table(key, value)
	}
}

func (c *contentCheck) Extend(name []byte, position, _ uint64) {
	if order := bytes.Compare(c.list, name); order != 0 {
		c.require(order < 0 && len(name) <= store.MaxKeyBytes)
		c.list, c.position = append(c.list[:0], name...), 0
	}
	c.position++
	c.require(position == c.position)
}

func (c *contentCheck) Append([]byte) uint64   { return 0 }
func (c *contentCheck) Index(_, record uint64) { c.require(record <= store.MaxRecords) }
func (c *contentCheck) Rewrite(uint64, []byte) { c.malformed = true }
func (c *contentCheck) Delete([]byte)          { c.malformed = true }
