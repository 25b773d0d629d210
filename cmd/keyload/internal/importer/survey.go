package importer

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/commands"
)

// touchedLogs says where a file's events without IDs go: the logs while they are few, and the sets
// and topics while one request can name them all.
type touchedLogs struct {
	logs, resources logSet
}

const (
	maxTouchedLogs      = 4096
	maxTouchedResources = 1000
)

func (t *touchedLogs) add(log logName) {
	t.logs.add(log, maxTouchedLogs+1)
	t.resources.add(log.resource(), maxTouchedResources+1)
}

// A survey reads what the cluster holds where a file's events without IDs go.
type survey struct {
	cluster Cluster
	visit   func(*commands.Event)

	mu sync.Mutex
	// purged counts the events that were there and cannot be read, or is uncounted.
	purged int
	// unreadable is a set or topic that may hold events, and that the key may write to but not read.
	unreadable string
}

const uncounted = math.MaxInt / 2

func (s *survey) run(ctx context.Context, touched touchedLogs) error {
	switch {
	case len(touched.resources) > maxTouchedResources:
		s.purged = uncounted // Sets that the key may not read are passed over in silence.
		return s.cluster.readEvents(ctx, &commands.ReadEventsRequest{AllowGaps: true}, s.visitAll)
	case len(touched.logs) > maxTouchedLogs:
		return s.each(ctx, touched.resources, s.readResource)
	}
	return s.each(ctx, touched.logs, func(ctx context.Context, log logName) (int, error) {
		head, err := s.cluster.readLog(ctx, log, commands.MaxPageItems, s.visitAll)
		return int(max(head.GetFirstRevision(), 1) - 1), err
	})
}

func (s *survey) each(ctx context.Context, logs logSet, read func(context.Context, logName) (purged int, err error)) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsInFlight)
	for log := range logs {
		reads.Go(func() error {
			purged, err := read(ctx, log)
			if errors.Is(err, commands.PermissionDenied) {
				purged, err = uncounted, s.noteUnreadable(ctx, log)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.purged = min(s.purged+purged, uncounted)
			return err
		})
	}
	return reads.Wait()
}

func (s *survey) readResource(ctx context.Context, resource logName) (purged int, err error) {
	request := &commands.ReadEventsRequest{Sets: []string{resource.set}}
	if resource.topic != "" {
		request = &commands.ReadEventsRequest{Topics: []string{resource.topic}}
	}
	if err = s.cluster.readEvents(ctx, request, s.visitAll); errors.Is(err, commands.HistoryUnavailable) {
		request.AllowGaps = true
		return uncounted, s.cluster.readEvents(ctx, request, s.visitAll)
	}
	return 0, err
}

// noteUnreadable excuses a stream that is empty, and a log to which the key cannot add anything.
func (s *survey) noteUnreadable(ctx context.Context, log logName) error {
	isStream := log.stream != ""
	if log.set != "" && !isStream {
		log.stream = "any"
	}
	probe := log.adding(&commands.NewEvent{Type: "Probe", Data: []byte("null")})
	if isStream {
		probe.Append.ExpectedRevision = new(uint64(0))
	}
	switch err := s.cluster.try(ctx, probe); {
	case err == nil && isStream, errors.Is(err, commands.PermissionDenied):
		return nil
	case err != nil && !errors.Is(err, commands.RevisionConflict):
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unreadable = cmp.Or(log.set, log.topic)
	return nil
}

func (s *survey) visitAll(events []*commands.Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range events {
		s.visit(e)
	}
	return true
}
