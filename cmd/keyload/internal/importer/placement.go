package importer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
)

// A placer keeps each stream where an earlier import began it, though its set has another name now.
type placer struct {
	cluster Cluster
	// sets are all that exist, or nil if they are too many or the key may not see them all.
	sets map[string]bool
	// holders caches what holderOf has found. An import never changes the answer for a former stream.
	holders map[originStream]holder
}

// An originStream is a stream, as one origin sees it.
type originStream struct {
	logName
	origin string
}

// A holder is whose events a stream has.
type holder int

const (
	nobody holder = iota
	sameOrigin
	otherOrigin
)

const (
	maxListedSets    = 10_000
	maxCachedStreams = 100_000
)

func newPlacer(ctx context.Context, cluster Cluster) (*placer, error) {
	p := &placer{cluster: cluster, holders: map[originStream]holder{}}
	// Only a key that may see every set is told that there is none of a random name.
	switch _, err := call(ctx, cluster, commands.OpGetResource, &commands.GetResourceRequest{Kind: "set", Name: rand.Text()}); {
	case errors.Is(err, commands.PermissionDenied):
		return p, nil
	case err != nil && !errors.Is(err, commands.NotFound):
		return nil, err
	}
	p.sets = map[string]bool{}
	request := &commands.ListResourcesRequest{Kind: "set", Paging: &commands.Paging{Limit: commands.MaxPageItems}}
	for len(p.sets) < maxListedSets {
		page, err := call(ctx, cluster, commands.OpListResources, request)
		for _, set := range page.GetResources() {
			p.sets[set.Name] = true
		}
		if !page.GetMore().GetHasMore() {
			return p, err
		}
		request.Paging.Cursor = page.More.Cursor
	}
	p.sets = nil
	return p, nil
}

// place moves the entries of a batch whose streams were begun in their former sets.
//
// INVARIANT(import-continues-former-streams): A stream that the first release imported is neither
// imported again under its new name, nor continued there.
func (p *placer) place(ctx context.Context, batch []entry) error {
	formerly := func(e entry) *commands.Mutation {
		if e.former == nil || e.former.Append.Set == e.mutation.Append.Set {
			return nil
		}
		return e.former
	}
	holders, err := p.holdersOf(ctx, batch, formerly)
	for i, e := range batch {
		switch {
		case holders[i] == sameOrigin:
			e.mutation.Append.Set = e.former.Append.Set
		case formerly(e) != nil:
			batch[i].former = nil
		}
	}
	return err
}

// holdersOf looks at the stream of the mutation, if any, that choose gives for each entry.
func (p *placer) holdersOf(ctx context.Context, batch []entry, choose func(entry) *commands.Mutation) ([]holder, error) {
	if len(p.holders) > maxCachedStreams {
		clear(p.holders)
	}
	streams, holders := make([]originStream, len(batch)), make([]holder, len(batch))
	lookups, ctx := errgroup.WithContext(ctx)
	lookups.SetLimit(readsInFlight)
	asked := map[originStream]int{}
	for i, e := range batch {
		m := choose(e)
		if m.GetAppend() == nil || p.sets != nil && !p.sets[m.Append.Set] {
			continue
		}
		streams[i] = originStream{logOf(m), e.origin}
		if _, cached := p.holders[streams[i]]; cached {
			continue
		} else if _, pending := asked[streams[i]]; !pending {
			asked[streams[i]] = i
			lookups.Go(func() (err error) {
				holders[i], err = p.holderOf(ctx, m, e.origin)
				return err
			})
		}
	}
	err := lookups.Wait()
	for s, i := range asked {
		p.holders[originStream{s.clone(), s.origin}] = holders[i]
	}
	for i, s := range streams {
		holders[i] = p.holders[s]
	}
	return holders, err
}

// holderOf looks at the stream to which m would add an event of some origin.
func (p *placer) holderOf(ctx context.Context, m *commands.Mutation, origin string) (holder, error) {
	found, hidden := nobody, false
	head, err := p.cluster.readLog(ctx, logOf(m), 1, func(events []*commands.Event) bool {
		for _, e := range events {
			switch stored := source.OriginOf(e); {
			case origin == "" || stored == origin:
				found = sameOrigin
				return false
			case stored != "":
				found = otherOrigin
			default:
				hidden = hidden || isOpaque(e)
			}
		}
		return true
	})
	switch {
	case err != nil && !errors.Is(err, commands.PermissionDenied):
		return nobody, err
	case found == sameOrigin, origin == "" && head.GetRevision() > 0:
		return sameOrigin, nil
	case err == nil && !hidden && head.FirstRevision == 1:
		return found, nil
	}
	known, err := p.cluster.has(ctx, m)
	if known {
		found = sameOrigin
	}
	return found, err
}

// checkOrigins refuses a file that --set would make put the events of two origins in one stream.
// Without a placer it looks only at the file.
//
// INVARIANT(import-merges-no-sources): Not even in a set that the user names do two sources come to
// share a stream.
func (p *Plan) checkOrigins(ctx context.Context, placer *placer) error {
	if p.options.Format != source.CloudEvents || p.options.Set == "" {
		return nil
	}
	const advice = "leave out --set, which gives each source a set of its own, or import each source into another set"
	var origins scratch.HashFile[identified]
	defer origins.Close()
	for batch, err := range p.spool.batches() {
		holders := make([]holder, len(batch))
		if err == nil && placer != nil {
			holders, err = placer.holdersOf(ctx, batch, func(e entry) *commands.Mutation { return e.mutation })
		}
		if err != nil {
			return err
		}
		for i, e := range batch {
			if log := logOf(e.mutation); holders[i] == otherOrigin {
				return &RecordError{Line: e.line, Err: fmt.Errorf("%s has the events of another source; %s", log, advice)}
			} else if holders[i] == nobody {
				origins.Add(log.key(), identified{e.place, scratch.Key{}.And(e.origin)[0]})
			}
		}
	}
	var first earliest
	for previous, next := range origins.Pairs() {
		if previous.content != next.content {
			first.note(next.place, "line %d has the same subject from another source; %s", previous.line, advice)
		}
	}
	return cmp.Or(origins.Err(), first.err())
}
