// Package bench loads a user's own cluster, in a database that holds nothing else.
package bench

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// The workloads.
const (
	Append = "append" // one event, with an expected revision
	Commit = "commit" // that, a document and a job
)

// The set, the collection and the queue all have this name.
const resource = "bench"

// A Load is what to send. Each caller has streams of its own, and waits for each reply.
type Load struct {
	Workload               string
	Callers, Streams, Size int
	Duration               time.Duration
	// Timeout is how long a commit may take before the run fails.
	Timeout time.Duration
}

// A Result is what a load measured.
type Result struct {
	Workload  string  `json:"workload"`
	Callers   int     `json:"callers"`
	Database  string  `json:"database"`
	Commits   int64   `json:"commits"`
	PerSecond float64 `json:"ops_per_s"`
	P50       float64 `json:"p50_ms"`
	P99       float64 `json:"p99_ms"`
}

// A Bench is one run.
type Bench struct {
	Load
	client    *client.Client
	revisions []uint64
	latencies histogram
	commits   atomic.Int64
}

// New prepares a load, in a database with a new name.
func New(c *client.Client, load Load) *Bench {
	load.Streams = max(load.Streams, load.Callers)
	return &Bench{Load: load, client: c.Database("bench-" + strings.ToLower(rand.Text()[:10])), revisions: make([]uint64, load.Streams)}
}

// Database is where the load goes.
func (b *Bench) Database() string { return b.client.Scope().Database }

// Commits counts those acknowledged so far.
func (b *Bench) Commits() int64 { return b.commits.Load() }

// Run sends the load until its time is up or stop is closed. Then it checks that the cluster holds
// exactly what it acknowledged.
func (b *Bench) Run(stop <-chan struct{}) (Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), b.Duration+b.Timeout)
	defer cancel()
	callers, callCtx := errgroup.WithContext(ctx)
	start := time.Now()
	for caller := range b.Callers {
		callers.Go(func() error {
			for stream := caller; time.Since(start) < b.Duration; {
				select {
				case <-stop:
					return nil
				default:
				}
				if err := b.commit(callCtx, stream); err != nil {
					return err
				}
				if stream += b.Callers; stream >= b.Streams {
					stream = caller
				}
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		return Result{}, err
	}
	result := Result{
		b.Workload, b.Callers, b.Database(), b.Commits(), math.Round(float64(b.Commits()) / time.Since(start).Seconds()),
		b.latencies.quantile(0.5), b.latencies.quantile(0.99),
	}
	set, err := client.Call(ctx, b.client, commands.OpGetResource, &commands.GetResourceRequest{Kind: "set", Name: resource})
	if held := set.GetResource().GetCount(); err == nil && held != uint64(result.Commits) {
		err = fmt.Errorf("the cluster acknowledged %d events, and holds %d", result.Commits, held)
	}
	return result, err
}

func streamName(stream int) string { return "stream-" + strconv.Itoa(stream) }

// payload is new each time and does not compress, so that the disks and the network carry its size.
func (b *Bench) payload() []byte {
	size := max(b.Size-len(`{"p":""}`), 0)
	random := make([]byte, size*3/4+1)
	_, _ = rand.Read(random) // It never fails.
	data := base64.RawURLEncoding.AppendEncode([]byte(`{"p":"`), random)
	return append(data[:len(`{"p":"`)+size], `"}`...)
}

func (b *Bench) commit(ctx context.Context, stream int) error {
	data := b.payload()
	name := streamName(stream)
	mutations := []*commands.Mutation{{Append: &commands.Append{
		Set: resource, Stream: name, ExpectedRevision: &b.revisions[stream],
		Events: []*commands.NewEvent{{Type: "Measured", Data: data}},
	}}}
	if b.Workload == Commit {
		mutations = append(mutations,
			&commands.Mutation{PutDocument: &commands.PutDocument{Collection: resource, Id: name, Data: data}},
			&commands.Mutation{Enqueue: &commands.Enqueue{Queue: resource, Id: jobID(stream, b.revisions[stream]), Data: data}})
	}
	sent := time.Now()
	if _, err := client.Call(ctx, b.client, commands.OpCommit, &commands.CommitRequest{Mutations: mutations}); err != nil {
		return err
	}
	b.latencies.add(time.Since(sent))
	b.revisions[stream]++
	b.commits.Add(1)
	return nil
}

func jobID(stream int, revision uint64) string {
	return strconv.Itoa(stream) + "." + strconv.FormatUint(revision, 10)
}
