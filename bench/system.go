package main

import (
	"context"
	"slices"
)

// A system is one of the databases that are compared.
type system struct {
	name  string
	syncs bool                   // It replies only once a majority has the write on disk.
	tool  func() (string, error) // Builds its server, if that is a Go module.
	start func(ctx context.Context, t *trial) (eventStore, error)
}

const keyloadName = "keyload"

var systems = []system{
	{keyloadName, true, nil, startKeyloadStore},
	{"nats", true, natsServer, func(ctx context.Context, t *trial) (eventStore, error) { return startNATS(ctx, t, true) }},
	{"nats-unsynced", false, natsServer, func(ctx context.Context, t *trial) (eventStore, error) { return startNATS(ctx, t, false) }},
	{"postgres", true, nil, startPostgres},
	{"etcd", true, etcdServer, startEtcd},
}

// isSyncingPeer reports whether a system is a peer that keyload is measured against.
func isSyncingPeer(name string) bool {
	return name != keyloadName && slices.ContainsFunc(systems, func(s system) bool { return s.name == name && s.syncs })
}

// A visitor is shown payloads. It keeps none.
type visitor func(data []byte)

// An eventStore is three running replicas, and a client of their leader.
type eventStore interface {
	// append writes one event under a new retry ID, if its stream is at the revision before.
	append(ctx context.Context, e event) error
	// commit does the same, and in the same step replaces the stream's document and adds a job.
	commit(ctx context.Context, e event) error
	// committed counts the documents and the jobs.
	committed(ctx context.Context) (documents, jobs int, err error)
	// load stores events in bulk, before the clock starts.
	load(ctx context.Context, events []event) error
	// read visits one whole stream.
	read(ctx context.Context, stream int, visit visitor) error
	// scan visits every event, each stream's in order.
	scan(ctx context.Context, visit visitor) error
}

// A broker is an eventStore that also hands out work.
type broker interface {
	// openQueue makes a queue. If lowLatency, it is set up for the least delay, not the most jobs.
	openQueue(ctx context.Context, lowLatency bool) (queue, error)
	// openGroup makes a consumer of all stored events that keeps each stream's order.
	openGroup(ctx context.Context) (consumer, error)
}

// How many workers share a queue or a group, and how much each takes at most.
const workers, batchSize = 4, 1000

// workersFor leaves a low-latency queue to one worker, so that none competes with another for its single job.
func workersFor(lowLatency bool) int {
	if lowLatency {
		return 1
	}
	return workers
}

type consumer interface {
	// work handles and acknowledges items until ctx ends.
	work(ctx context.Context, handle visitor) error
	// unfinished counts the items that the system does not hold as acknowledged.
	unfinished(ctx context.Context) (int, error)
}

type queue interface {
	consumer
	// enqueue adds one job under a new retry ID.
	enqueue(ctx context.Context, e event) error
}

// An importer is an eventStore that loads files.
type importer interface {
	// importLine gives an event as a line of such a file.
	importLine(e event) []byte
	importFile(ctx context.Context, path string) error
}

func importLines(target importer, events []event) (lines []byte) {
	for _, e := range events {
		lines = append(lines, target.importLine(e)...)
	}
	return lines
}
