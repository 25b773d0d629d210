package streams

import (
	"strings"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

// A Pin leads from the events that it keeps to a reader of them. The reader has the checkpoint, so that
// an ack writes no pin.
type Pin struct {
	Tenant, Database string
	// A pin without Source is on all sources of its partition, and one without Partition on all partitions.
	Kind              kernel.Kind
	Source, Partition string
	// Stream narrows it within a set.
	Stream string
	// Principal owns a feed. A group has none.
	Principal, Reader string
}

// Key is where the pin is stored.
func (p Pin) Key() kernel.Key { return p.prefix().Name(p.Stream).Name(p.Principal).Last(p.Reader) }

func (p Pin) prefix() kernel.Key { return p.sourcePrefix().Name(p.Partition) }

func (p Pin) sourcePrefix() kernel.Key {
	return append(kernel.NewKey(pinTable).Name(p.Tenant).Name(p.Database), byte(p.Kind)).Name(p.Source)
}

func pinOn(source *kernel.Resource) Pin {
	return Pin{Tenant: source.Tenant, Database: source.Database, Kind: source.Kind, Source: source.Name, Partition: source.Partition.Name}
}

// PinKey is that of a pin on a source in one partition.
func PinKey(source *kernel.Resource, stream, principal, reader string) kernel.Key {
	pin := pinOn(source)
	pin.Stream, pin.Principal, pin.Reader = stream, principal, reader
	return pin.Key()
}

// EachPin visits the pins that may keep events of one stream of a source, or with no stream any of its events.
func EachPin(v *kernel.View, source *kernel.Resource, stream string, visit func(Pin)) {
	here := pinOn(source)
	allPartitions, allSources := here, Pin{Tenant: here.Tenant, Database: here.Database, Partition: here.Partition}
	allPartitions.Partition = ""
	// INVARIANT(wide-pins-hold): A reader of all partitions pins each from its first event, new ones too.
	for _, pin := range []Pin{here, allPartitions, allSources} {
		narrowed := []kernel.Key{nil}
		if stream != "" {
			narrowed = []kernel.Key{kernel.Key(nil).Name(""), kernel.Key(nil).Name(stream)}
		}
		for _, start := range narrowed {
			v.Scan(append(pin.prefix(), start...), func(rest, _ []byte) bool {
				names := strings.Split(string(start)+string(rest), "\x00")
				pin.Stream, pin.Principal, pin.Reader = names[0], names[1], names[2]
				visit(pin)
				return true
			})
		}
	}
}
