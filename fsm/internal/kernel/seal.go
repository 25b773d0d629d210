package kernel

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

var SealEncoding = base64.RawURLEncoding.Strict()

// Seal returns text that unseal accepts only for the same subject, in this incarnation.
// The content is not secret.
func (v *View) Seal(subject Key, content []byte) string {
	tag := v.mac(subject, content)
	sealed := append(append(make([]byte, 0, 64), content...), tag[:]...)
	return string(SealEncoding.AppendEncode(make([]byte, 0, 96), sealed))
}

// Unseal decodes into buffer, which may be nil.
func (v *View) Unseal(buffer []byte, subject Key, text string) (content []byte, ok bool) {
	sealed, err := SealEncoding.AppendDecode(buffer, []byte(text))
	if err != nil || len(sealed) < sealBytes || len(text) != SealEncoding.EncodedLen(len(sealed)) { // Decoding skips line breaks.
		return nil, false
	}
	content = sealed[:len(sealed)-sealBytes]
	tag := v.mac(subject, content)
	// INVARIANT(seals-are-checked): A cursor or token that was changed, or made for something else, is refused.
	return content, subtle.ConstantTimeCompare(sealed[len(content):], tag[:]) == 1
}

// A keyed SHA-256 is a sound MAC once it is cut short, since it can then not be extended.
func (v *View) mac(subject Key, content []byte) [sealBytes]byte {
	input := append(make([]byte, 0, 192), v.Cluster.Secret...)
	input = append(binary.AppendUvarint(input, uint64(len(subject))), subject...)
	sum := sha256.Sum256(append(input, content...))
	return [sealBytes]byte(sum[:])
}

// INVARIANT(cursor-is-personal): A cursor works for one principal, operation and subject only.
func (v *View) cursorSubject(subject Key) Key {
	return append(Key{'c'}.Name(v.Caller.Principal).Name(v.Op.Name), subject...)
}

// MorePages says that a page is not the last, and where the next one starts.
func (v *View) MorePages(subject Key, cursor *statepb.Cursor) *commands.More {
	cursor.Issued = v.Now
	return &commands.More{HasMore: true, Cursor: v.Seal(v.cursorSubject(subject), wire.AppendMessage(nil, cursor))}
}

// OpenCursor reads what MorePages gave out for the same subject.
func (v *View) OpenCursor(subject Key, text string) (*statepb.Cursor, error) {
	cursor := new(statepb.Cursor)
	content, ok := v.Unseal(nil, v.cursorSubject(subject), text)
	if !ok || cursor.UnmarshalVTUnsafe(content) != nil {
		return nil, commands.TokenInvalidated.Errorf("the cursor was not issued to this caller, for this read, in this incarnation; start again without it")
	}
	if v.Now-cursor.Issued > int64(commands.CursorLifetime) {
		return nil, commands.CursorExpired.Errorf("the cursor is older than %v; start again without it", commands.CursorLifetime)
	}
	return cursor, nil
}

// NewToken starts the content of a token. Its first byte keeps the text from starting with a dash,
// which a command line would take for a flag.
func NewToken() Key { return NewKey(0) }
