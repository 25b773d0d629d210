// Package bucket keeps whole objects under names, in a folder or in an S3-compatible store.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/keyload/keyload/internal/watch"
)

// MaxObjectBytes is more than any object that keyload writes.
const MaxObjectBytes = 128 << 20

// ErrNoObject means that the store works, and has nothing of that name.
var ErrNoObject = errors.New("no such object")

// ErrTooLarge is the error of reading an object of more than MaxObjectBytes.
var ErrTooLarge = errors.New("the object is too large")

// Bucket is safe for concurrent use, and each call returns once its context ends. Names have slashes
// between their parts.
type Bucket interface {
	// Put stores an object durably, whole or not at all, in place of any other of its name.
	Put(ctx context.Context, name string, data []byte) error
	Get(ctx context.Context, name string) ([]byte, error)
	// List visits, in order, what lies directly in dir and sorts after a name, until visit returns false.
	// dir is empty or ends in a slash, and the names come without it. That of a folder ends in a slash.
	List(ctx context.Context, dir, after string, visit func(name string, size int64) bool) error
	// Delete passes over what does not exist.
	Delete(ctx context.Context, names ...string) error
	Close()
}

// Open checks a location, and does not yet call on it. It is a folder's path, file:///PATH, or
// s3://BUCKET/PREFIX. With create, a folder is made on its first use.
func Open(location string, create bool) (Bucket, error) {
	if !strings.Contains(location, "://") {
		return newFolder(location, create), nil
	}
	switch u, err := url.Parse(location); {
	case err != nil:
		// Neither the location nor what is wrong in it is repeated, in case it holds a secret.
		return nil, errors.New("the archive's URL is malformed; write a folder's path, or s3://BUCKET/PREFIX")
	case u.User != nil:
		return nil, errors.New("the archive's URL holds credentials, which others could read there; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Fragment != "":
		return nil, errors.New("the archive's URL has a #; write it as %23")
	case u.Scheme == "s3":
		return newS3(u)
	case u.Scheme == "file" && u.Host == "" && u.Path != "" && u.RawQuery == "":
		return newFolder(u.Path, create), nil
	default:
		return nil, fmt.Errorf("an archive cannot be at this %s:// URL; write a folder's path, file:///PATH, or s3://BUCKET/PREFIX", u.Scheme)
	}
}

// transient is a failure that may well not happen again.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// Retry repeats a call for some time, while it fails in a way that may pass.
func Retry(ctx context.Context, patience time.Duration, call func() error) error {
	giveUp := time.Now().Add(patience)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := call()
		if _, mayPass := errors.AsType[transient](err); !mayPass || time.Now().After(giveUp) || !watch.Sleep(ctx, pause) {
			return err
		}
	}
}
