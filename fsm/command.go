package fsm

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/wire"
)

const (
	fingerprintVersion = 1
	// A fingerprint is compared only with the one other under the same principal and command ID.
	fingerprintBytes = 12
)

var contents = sync.Pool{New: func() any { return new([]byte) }}

// Resolve adds to a checked write what only the receiving node works out, or refuses it.
func Resolve(call *Call) error {
	resolve := operations[call.Op.Number].Resolve
	if resolve == nil {
		return nil
	}
	resolved, err := resolve(call.Request)
	if err == nil {
		call.Resolved = wire.AppendMessage(nil, resolved)
	}
	return err
}

// EncodeCommand returns a checked and resolved write as it stands in the log. The request has its command ID and
// its tenant. Only keys/create has a newKeyHash.
func EncodeCommand(call Call, newKeyHash []byte) []byte {
	content := contents.Get().(*[]byte)
	defer contents.Put(content)
	// INVARIANT(fingerprint-is-stable): The same operation, scope and fields have the same
	// fingerprint in every release, and others have another.
	prefix := binary.BigEndian.AppendUint32(append((*content)[:0], fingerprintVersion), call.Op.Number)
	// The generated encoder writes fields in the order of their numbers, and Check has refused
	// unknown ones and normalized the rest. So equal content gives equal bytes.
	*content = wire.AppendMessage(prefix, call.Request)
	sum := sha256.Sum256(*content)
	command := statepb.Command{
		Version: 1, Operation: call.Op.Number, KeyId: call.KeyID, NewKeyHash: newKeyHash, Resolved: call.Resolved,
		Request: (*content)[len(prefix):], Fingerprint: sum[:fingerprintBytes],
	}
	encoded, _ := command.MarshalVT() // It has no way to fail.
	return encoded
}

// DecodeOutcome splits what Apply answered to a command. The reply is in protobuf, and points into outcome.
func DecodeOutcome(outcome []byte) (reply []byte, refusal *commands.Problem, err error) {
	var decoded statepb.Outcome
	err = decoded.UnmarshalVTUnsafe(outcome)
	return decoded.Reply, decoded.Problem, err
}
