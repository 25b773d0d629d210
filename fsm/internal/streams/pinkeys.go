package streams

import (
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// PinsKey starts the keys of the pins on a source. Each leads to a reader, which has the checkpoint, so
// that an ack writes no pin. A feed's pin holds the key of its cursor.
func PinsKey(source *kernel.Resource) kernel.Key {
	return append(kernel.NewKey(pinTable).Name(source.Tenant).Name(source.Database), byte(source.Kind)).Name(source.Name).Name(source.Partition.Name)
}

// PinKey takes no stream for a whole source, and no principal for a group.
func PinKey(source *kernel.Resource, stream, principal, name string) kernel.Key {
	return PinsKey(source).Name(stream).Name(principal).Last(name)
}
