package bucket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	amazon = "https://s3.amazonaws.com"
	// silenceLimit is how long a call may make no progress. The library would wait for a body for ever.
	silenceLimit = 15 * time.Second
	// slowestUpload, in bytes a second, is what an upload is allowed beyond that.
	slowestUpload = 64 << 10
)

var errSilent = fmt.Errorf("the store has not answered for %v", silenceLimit)

type s3 struct {
	client         *minio.Core
	transport      *http.Transport
	bucket, prefix string
}

func newS3(u *url.URL) (*s3, error) {
	if err := s3utils.CheckValidBucketName(u.Host); err != nil || u.Port() != "" {
		return nil, fmt.Errorf("%q is no name of a bucket; write s3://BUCKET/PREFIX, and add ?endpoint=https://HOST:PORT for a store other than Amazon's", u.Host)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the parameters of the archive's URL are malformed; write ?endpoint=URL&region=NAME")
	}
	for name := range query {
		if name != "endpoint" && name != "region" || query.Get(name) == "" {
			return nil, fmt.Errorf("the archive's URL has the parameter %q; it takes an endpoint and a region, each with a value", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), amazon))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the archive's endpoint must be https://HOST or http://HOST, with a port if need be, and nothing else")
	}
	s := &s3{bucket: u.Host, prefix: strings.TrimPrefix(strings.Trim(u.Path, "/")+"/", "/")}
	if s.transport, err = minio.DefaultTransport(endpoint.Scheme == "https"); err != nil {
		return nil, err
	}
	s.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Secure: endpoint.Scheme == "https", Transport: s.transport,
		Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		Creds: credentials.NewChainCredentials([]credentials.Provider{
			&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{Client: &http.Client{Transport: s.transport, Timeout: silenceLimit / 3}},
		}),
		// The usual ten tries would hide a failure for seconds, and cover no body that breaks off. The
		// second is for a bucket in another region.
		MaxRetries: 2,
	})
	if err != nil {
		return nil, fmt.Errorf("the archive's endpoint: %w", err)
	}
	return s, nil
}

// watched runs a call that must reset the timer as it makes progress, and sorts out its error.
func watched(ctx context.Context, verb, name string, call func(context.Context, *time.Timer) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(silenceLimit, func() { cancel(errSilent) })
	defer timer.Stop()
	// INVARIANT(listing-is-whole): The library ends a listing without an error when its context ends.
	failure := cmp.Or(call(ctx, timer), context.Cause(ctx))
	if failure == nil || errors.Is(failure, ErrTooLarge) {
		return failure
	}
	err := fmt.Errorf("%s %s: %w", verb, name, cmp.Or(context.Cause(ctx), failure))
	switch answer, _ := errors.AsType[minio.ErrorResponse](failure); {
	case answer.Code == minio.NoSuchKey:
		return ErrNoObject
	case slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMovedPermanently}, answer.StatusCode):
		return fmt.Errorf("%w (%s); check the bucket, its region and the credentials", err, answer.Code)
	}
	return transient{err}
}

func (s *s3) Put(ctx context.Context, name string, data []byte) error {
	return watched(ctx, "write", name, func(ctx context.Context, timer *time.Timer) error {
		timer.Reset(silenceLimit + time.Duration(len(data)/slowestUpload)*time.Second)
		// A multipart upload that is killed leaves parts that are paid for, and that no listing shows. The
		// MD5 has the store check the body, and is what one with an object lock asks for.
		_, err := s.client.Client.PutObject(ctx, s.bucket, s.prefix+name, bytes.NewReader(data), int64(len(data)),
			minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true, DisableContentSha256: true})
		return err
	})
}

func (s *s3) Get(ctx context.Context, name string) (data []byte, err error) {
	err = watched(ctx, "read", name, func(ctx context.Context, timer *time.Timer) error {
		body, info, _, err := s.client.GetObject(ctx, s.bucket, s.prefix+name, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		const step = 256 << 10
		read := bytes.NewBuffer(make([]byte, 0, min(max(info.Size, 0), MaxObjectBytes)+bytes.MinRead))
		for err == nil && read.Len() <= MaxObjectBytes {
			timer.Reset(silenceLimit)
			_, err = io.CopyN(read, body, step)
		}
		if data = read.Bytes(); err == io.EOF { //nolint:errorlint // Only that very one ends a body that is whole.
			return nil
		}
		return cmp.Or(err, ErrTooLarge)
	})
	return data, err
}

func (s *s3) List(ctx context.Context, dir, after string, visit func(string, int64) bool) error {
	return watched(ctx, "list", s.prefix+dir, func(ctx context.Context, timer *time.Timer) error {
		options := minio.ListObjectsOptions{Prefix: s.prefix + dir, FetchOwner: new(false)}
		if after != "" {
			options.StartAfter = options.Prefix + after
		}
		for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
			if timer.Stop(); object.Err != nil || !visit(strings.TrimPrefix(object.Key, options.Prefix), object.Size) {
				return object.Err
			}
			timer.Reset(silenceLimit)
		}
		return nil
	})
}

func (s *s3) Delete(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	return watched(ctx, "delete", names[0], func(ctx context.Context, timer *time.Timer) error {
		objects := make([]minio.ObjectInfo, len(names))
		for i, name := range names {
			objects[i].Key = s.prefix + name
		}
		results, err := s.client.RemoveObjectsWithIter(ctx, s.bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
		if err != nil {
			return err
		}
		for result := range results {
			if timer.Reset(silenceLimit); result.Err != nil && minio.ToErrorResponse(result.Err).Code != minio.NoSuchKey {
				return result.Err
			}
		}
		return nil
	})
}

func (s *s3) Close() { s.transport.CloseIdleConnections() }
