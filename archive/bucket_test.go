package archive_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/archive/internal/bucket"
	"github.com/keyload/keyload/internal/fakes3"
)

func TestBucketsKeepListAndDeleteObjects(t *testing.T) {
	t.Parallel()
	t.Run("folder", func(t *testing.T) { keepsObjects(t, t.TempDir(), 10) })
	t.Run("s3", func(t *testing.T) { keepsObjects(t, startS3(t).URL("a/prefix"), beyondOnePage) })
}

// beyondOnePage is more than S3 lists, or deletes, in one request.
const beyondOnePage = 1010

func keepsObjects(t *testing.T, url string, count int) {
	b, ctx := must(bucket.Open(url, true)), t.Context()
	defer b.Close()
	list := func(ctx context.Context, dir, after string) (names []string, err error) {
		err = b.List(ctx, dir, after, func(name string, size int64) bool {
			names = append(names, fmt.Sprint(name, ":", size))
			return true
		})
		return names, err
	}
	var names []string
	var puts errgroup.Group
	puts.SetLimit(8)
	for i := range count {
		name := fmt.Sprintf("d/%04d", i)
		names = append(names, name)
		puts.Go(func() error {
			return bucket.Retry(ctx, patience, func() error { return b.Put(ctx, name, []byte("old")) })
		})
	}
	large := strings.Repeat("large", 4<<20) // The library would send it in parts.
	check(t, errors.Join(puts.Wait(), b.Put(ctx, "d/0003", []byte("newer")), b.Put(ctx, "e/large", []byte(large))))
	same(t, "an object", string(must(b.Get(ctx, "d/0003"))), "newer")
	same(t, "a large one", string(must(b.Get(ctx, "e/large"))), large)
	_, err := b.Get(ctx, "d/none")
	same(t, "one that is not there", err, bucket.ErrNoObject)

	same(t, "the folders", fmt.Sprint(must(list(ctx, "", ""))), "[d/:0 e/:0]")
	listed := must(list(ctx, "d/", "0001."))
	same(t, "the listing", fmt.Sprint(len(listed), listed[:2]), fmt.Sprint(count-2, []string{"0002:3", "0003:5"}))
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = list(ended, "d/", "")
	same(t, "a listing that was cancelled fails", errors.Is(err, context.Canceled), true)

	check(t, b.Delete(ctx, append(names[1:], "d/none")...))
	same(t, "what is left", fmt.Sprint(must(list(ctx, "d/", ""))), "[0000:3]")
}

func TestOnlyFailuresThatMayPassAreTriedAgain(t *testing.T) {
	t.Parallel()
	s3 := startS3(t)
	tries := func(url string, fault fakes3.Fault) (count int, err error) {
		b := must(bucket.Open(url, true))
		defer b.Close()
		s3.Set(fault)
		err = bucket.Retry(t.Context(), time.Minute, func() error {
			defer s3.Set(fakes3.None)
			count++
			return b.Put(t.Context(), "name", []byte("data"))
		})
		return count, err
	}
	same(t, "a busy store", fmt.Sprint(tries(s3.URL(""), fakes3.Busy)), "2 <nil>")
	mentions(t, "a denial", fmt.Sprintln(tries(s3.URL(""), fakes3.Denies)), "1 write name: Access Denied")
	mentions(t, "no bucket", fmt.Sprintln(tries(strings.Replace(s3.URL(""), "archive", "other", 1), fakes3.None)), "(NoSuchBucket); check the bucket")
}

func TestBadURLsAreRefused(t *testing.T) {
	const local = "endpoint=http://127.0.0.1:1"
	for url, want := range map[string]string{
		"s3://key:hunter2@bucket?" + local:   "holds credentials",
		"s3://key:hunter2/x@bucket?" + local: "is malformed",
		"s3://127.0.0.1:1/bucket?" + local:   "is no name of a bucket",
		"s3://bucket?acl=public&" + local:    `has the parameter "acl"`,
		"s3://bucket?endpoint=127.0.0.1:1":   "must be https://HOST",
		"s3://bucket?" + local + "/path":     "must be https://HOST",
		"file://relative/path":               "file:///PATH",
	} {
		_, err := bucket.Open(url, true)
		mentions(t, url, err, want)
		same(t, "it repeats a secret", strings.Contains(fmt.Sprint(err), "hunter2"), false)
	}
}
