package fsm

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/wire"
)

const sealBytes = 12

var sealEncoding = base64.RawURLEncoding.Strict()

// seal returns text that unseal accepts only for the same subject, in this life of the cluster.
// The content is not secret.
func (v *view) seal(subject key, content []byte) string {
	tag := v.tag(subject, content)
	sealed := append(append(make([]byte, 0, 64), content...), tag[:]...)
	return string(sealEncoding.AppendEncode(make([]byte, 0, 96), sealed))
}

// unseal decodes into buffer, which may be nil.
func (v *view) unseal(buffer []byte, subject key, text string) (content []byte, ok bool) {
	sealed, err := sealEncoding.AppendDecode(buffer, []byte(text))
	if err != nil || len(sealed) < sealBytes || len(text) != sealEncoding.EncodedLen(len(sealed)) { // Decoding skips line breaks.
		return nil, false
	}
	content = sealed[:len(sealed)-sealBytes]
	tag := v.tag(subject, content)
	// INVARIANT(seals-are-checked): A cursor or token that was changed, or made for something else, is refused.
	return content, subtle.ConstantTimeCompare(sealed[len(content):], tag[:]) == 1
}

// A keyed SHA-256 is a sound MAC once it is cut short, since it can then not be extended.
func (v *view) tag(subject key, content []byte) [sealBytes]byte {
	input := append(make([]byte, 0, 192), v.cluster.Secret...)
	input = append(binary.AppendUvarint(input, uint64(len(subject))), subject...)
	sum := sha256.Sum256(append(input, content...))
	return [sealBytes]byte(sum[:])
}

// INVARIANT(cursor-is-personal): A cursor works for one principal, operation and subject only.
func (v *view) cursorSubject(subject key) key {
	return append(key{'c'}.name(v.caller.Principal).name(v.op.Name), subject...)
}

// more says that a page is not the last, and where the next one starts.
func (v *view) more(subject key, cursor *statepb.Cursor) *commands.More {
	cursor.Issued = v.now
	return &commands.More{HasMore: true, Cursor: v.seal(v.cursorSubject(subject), wire.AppendMessage(nil, cursor))}
}

func (v *view) openCursor(subject key, text string) (*statepb.Cursor, error) {
	cursor := new(statepb.Cursor)
	content, ok := v.unseal(nil, v.cursorSubject(subject), text)
	if !ok || cursor.UnmarshalVTUnsafe(content) != nil {
		return nil, commands.TokenInvalidated.Errorf("the cursor was not issued to this caller, for this read, in this incarnation; start again without it")
	}
	if v.now-cursor.Issued > int64(commands.CursorLifetime) {
		return nil, commands.CursorExpired.Errorf("the cursor is older than %v; start again without it", commands.CursorLifetime)
	}
	return cursor, nil
}
