package importer

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// A chain is a digest of all of a file's events without IDs, up to one of them.
type chain [sha256.Size]byte

// INVARIANT(import-ids-are-stable): An event without an ID gets one that follows from it and from
// those before it: the same on every run, and another for each repetition of a record.
func (c chain) next(mutation []byte) chain {
	content := sha256.Sum256(mutation)
	return sha256.Sum256(append(append(make([]byte, 0, 2*sha256.Size), c[:]...), content[:]...))
}

const idDigits = 32

// id is the ID of the chain's last event, in a file that may have a name.
func (c *chain) id(name string) string {
	digits := hex.EncodeToString(c[:idDigits/2])
	if name == "" {
		return digits
	}
	return name + ":" + digits
}

// nameIn returns the name of the file in an ID that looks as if an import had made it.
func nameIn(id string) (name string, made bool) {
	if len(id) < idDigits || strings.Trim(id[len(id)-idDigits:], "0123456789abcdef") != "" {
		return "", false
	}
	name, named := strings.CutSuffix(id[:len(id)-idDigits], ":")
	return name, named || name == ""
}

// isFollowedBy reports whether a stored event came right after the chain's last, in some file.
func (c *chain) isFollowedBy(e *commands.Event, name string) bool {
	event := source.NewEvent(e)
	event.Id = ""
	next := c.next(wire.AppendMessage(nil, storedIn(e).adding(&event)))
	return next.id(name) == e.Id
}

// envelopeKey stands for all of an event but its ID, its data, its headers and its tags.
func envelopeKey(log logName, e *commands.NewEvent) scratch.Key {
	numbers := binary.AppendUvarint(make([]byte, 0, 32), uint64(e.SchemaVersion))
	if e.Occurred != nil {
		numbers = binary.AppendVarint(binary.AppendVarint(numbers, e.Occurred.Seconds), int64(e.Occurred.Nanos))
	}
	return log.key().And(e.Type).And(e.Key).AndBytes(numbers)
}

// A likeness is what shows that two events with different IDs may be one.
type likeness struct{ envelope, content scratch.Key }

func likenessOf(log logName, e *commands.NewEvent) likeness {
	envelope := envelopeKey(log, e)
	content := envelope.AndBytes(e.Data).AndBytes(e.Headers)
	for _, tag := range e.Tags {
		content = content.And(tag)
	}
	return likeness{envelope, content}
}
