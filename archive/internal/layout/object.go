// Package layout names, seals and checks the objects of an archive. docs/archive.md describes them.
package layout

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/cespare/xxhash/v2"

	"github.com/keyload/keyload/archive/internal/bucket"
)

const (
	magic       = "KEYLOAD\x1c"
	format      = 1
	headerBytes = len(magic) + 2
	sumBytes    = 8

	// ObjectBytes is about the size of a part of a base, and the most that entries are packed to.
	ObjectBytes = 4 << 20
)

// Damage is an object that should be there, and whole, and is not.
type Damage struct{ Object, How string }

func (d *Damage) Error() string { return fmt.Sprintf("the object %s %s", d.Object, d.How) }

// IsDamage tells a fault of the archive from a failure to reach it.
func IsDamage(err error) bool {
	_, is := errors.AsType[*Damage](err)
	return is
}

const missing = "is missing"

// Store is an archive, as one writer or reader uses it.
type Store struct {
	Bucket     bucket.Bucket
	Recipients []age.Recipient
	Identities []age.Identity
	// Patience is how long a call that fails is tried again.
	Patience time.Duration
}

// Dir holds all objects of one incarnation.
type Dir struct {
	Store
	Incarnation string
}

var incarnationDir = regexp.MustCompile(`^[a-z2-7]{16}/$`)

// Dirs returns those of all incarnations.
func (s Store) Dirs(ctx context.Context) (dirs []Dir, err error) {
	// Folders come after the objects of their page, so this listing cannot go on from its last name.
	err = bucket.Retry(ctx, s.Patience, func() error {
		dirs = nil
		return s.Bucket.List(ctx, "", "", func(name string, _ int64) bool {
			if incarnationDir.MatchString(name) {
				dirs = append(dirs, Dir{s, strings.TrimSuffix(name, "/")})
			}
			return true
		})
	})
	return dirs, err
}

func (d Dir) path(name string) string { return d.Incarnation + "/" + name }

func (d Dir) damage(name, how string) error { return &Damage{d.path(name), how} }

func (d Dir) list(ctx context.Context, dir, after string, visit func(name string, size int64) bool) error {
	return bucket.Retry(ctx, d.Patience, func() error {
		return d.Bucket.List(ctx, d.path(dir), after, func(name string, size int64) bool {
			after = name
			return visit(name, size)
		})
	})
}

// checksum covers the name too, so that no object passes for another.
func checksum(path string, object []byte) uint64 {
	sum := xxhash.New()
	_, _ = sum.WriteString(path)
	_, _ = sum.Write(object)
	return sum.Sum64()
}

// put encrypts the content to the recipients, if there are any.
func (d Dir) put(ctx context.Context, name string, content []byte, recipients []age.Recipient) error {
	object := bytes.NewBuffer(make([]byte, 0, len(content)+len(content)>>10+4096))
	object.WriteString(magic)
	// INVARIANT(archive-is-encrypted): With a recipient, no data reaches the store in the clear.
	if len(recipients) == 0 {
		object.Write([]byte{format, 0})
		object.Write(content)
	} else {
		object.Write([]byte{format, 1})
		encrypting, err := age.Encrypt(object, recipients...)
		if err != nil {
			return err
		}
		_, err = encrypting.Write(content)
		if err := errors.Join(err, encrypting.Close()); err != nil {
			return err
		}
	}
	sealed := binary.LittleEndian.AppendUint64(object.Bytes(), checksum(d.path(name), object.Bytes()))
	return bucket.Retry(ctx, d.Patience, func() error { return d.Bucket.Put(ctx, d.path(name), sealed) })
}

func (d Dir) get(ctx context.Context, name string) (object []byte, err error) {
	err = bucket.Retry(ctx, d.Patience, func() (err error) {
		object, err = d.Bucket.Get(ctx, d.path(name))
		return err
	})
	switch {
	case errors.Is(err, bucket.ErrNoObject):
		return nil, d.damage(name, missing)
	case errors.Is(err, bucket.ErrTooLarge):
		return nil, d.damage(name, "is larger than any that keyload writes")
	case err != nil:
		return nil, err
	}
	return d.unseal(name, object)
}

func (d Dir) unseal(name string, object []byte) ([]byte, error) {
	end := len(object) - sumBytes
	// INVARIANT(archived-bytes-are-checked): No byte of an object is used before its checksum has matched.
	if end < headerBytes || binary.LittleEndian.Uint64(object[end:]) != checksum(d.path(name), object[:end]) {
		return nil, d.damage(name, "is cut short or altered")
	}
	switch content := object[headerBytes:end]; {
	case object[len(magic)] != format:
		return nil, fmt.Errorf("the object %s has format %d, and this keyload reads format %d; use the keyload that wrote it", d.path(name), object[len(magic)], format)
	case object[len(magic)+1] == 0:
		return content, nil
	default:
		return d.decrypt(name, content)
	}
}

func (d Dir) decrypt(name string, encrypted []byte) ([]byte, error) {
	if len(d.Identities) == 0 {
		return nil, errors.New("the archive is encrypted; give the file of an age identity with --identity")
	}
	content := bytes.NewBuffer(make([]byte, 0, len(encrypted)+bytes.MinRead))
	decrypting, err := age.Decrypt(bytes.NewReader(encrypted), d.Identities...)
	if _, is := errors.AsType[*age.NoIdentityMatchError](err); is {
		return nil, fmt.Errorf("the object %s is encrypted to another recipient; give its identity with --identity", d.path(name))
	} else if err == nil {
		_, err = io.Copy(content, decrypting)
	}
	if err != nil {
		return nil, d.damage(name, "cannot be decrypted: "+err.Error())
	}
	return content.Bytes(), nil
}

// A description is never encrypted: it holds no data, and the cluster reads it without an identity.
type description interface{ Head | Base }

func putJSON[T description](ctx context.Context, d Dir, name string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return d.put(ctx, name, content, nil)
}

func getJSON[T description](ctx context.Context, d Dir, name string) (value T, err error) {
	content, err := d.get(ctx, name)
	if err == nil && json.Unmarshal(content, &value) != nil {
		err = d.damage(name, "is malformed")
	}
	return value, err
}

// fetched is an object's content, or why there is none.
type fetched struct {
	content []byte
	err     error
}

// readAhead is how many objects are on their way while an earlier one is used.
const readAhead = 16

// fetch returns a function that gives the objects in order, one a call. The caller ends ctx when it is done.
func (d Dir) fetch(ctx context.Context, count int, nameOf func(int) string) func() ([]byte, error) {
	var pending []chan fetched
	started := 0
	return func() ([]byte, error) {
		for ; started < count && len(pending) < readAhead; started++ {
			result, name := make(chan fetched, 1), nameOf(started)
			pending = append(pending, result)
			go func() {
				content, err := d.get(ctx, name)
				result <- fetched{content, err}
			}()
		}
		next := <-pending[0]
		pending = pending[1:]
		return next.content, next.err
	}
}
