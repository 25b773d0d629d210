package streams

import (
	"encoding/binary"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

// appendedTable orders the partitions of a source by their last append, while it has groups on all
// partitions. They find new events there, and an append costs the same however many they are.
var appendedTable = kernel.Tables.Claim('A') // resource number, position; holds the partition's name

func appendedKey(source *kernel.Definition, position uint64) kernel.Key {
	return binary.BigEndian.AppendUint64(kernel.NewKey(appendedTable).Number(source.Id), position)
}

func noteAppend(tx *kernel.Txn, source *kernel.Resource) {
	if source.WideGroups == 0 || source.Stats.Appended == tx.Position+1 {
		return
	}
	if source.Stats.Appended != 0 {
		tx.Writes.Delete(appendedKey(source.Definition, source.Stats.Appended))
	}
	source.Stats.Appended = tx.Position + 1
	tx.Writes.Put(appendedKey(source.Definition, source.Stats.Appended), []byte(source.Partition.Name))
}

// AppendedAfter visits, in order, the partitions in which a source was last appended to after a position.
func AppendedAfter(v *kernel.View, source *kernel.Definition, position uint64, visit func(position uint64, partition string) bool) {
	v.Fail(v.Store.Scan(appendedKey(source, position+1), appendedKey(source, v.Position+1), func(k, name []byte) bool {
		return visit(binary.BigEndian.Uint64(k[len(k)-8:]), string(name))
	}))
}
