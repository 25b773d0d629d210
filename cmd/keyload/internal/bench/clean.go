package bench

import (
	"context"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// Clean deletes the events, documents and jobs that the load was acknowledged.
func (b *Bench) Clean(ctx context.Context) error {
	s := deleteBatcher{client: b.client}
	for stream, events := range b.revisions {
		if events == 0 {
			continue
		}
		name := streamName(stream)
		deletion := &commands.DeleteStream{Set: resource, Stream: name}
		if cost := int(events) * b.cost(); cost <= commands.MaxMutations {
			s.add(ctx, &commands.Mutation{DeleteStream: deletion}, cost)
		} else if s.err == nil {
			_, s.err = b.client.DeleteStream(ctx, "", deletion)
		}
		if b.Workload == Commit {
			s.add(ctx, &commands.Mutation{DeleteDocument: &commands.DeleteDocument{Collection: resource, Id: name}}, b.cost())
			for revision := range events {
				s.add(ctx, &commands.Mutation{Cancel: &commands.Cancel{Queue: resource, Id: jobID(stream, revision)}}, b.cost())
			}
		}
	}
	s.flush(ctx)
	return s.err
}

// cost weighs one payload, so that a commit removes at most about 8 MiB of them.
func (b *Bench) cost() int { return 1 + b.Size/(8<<10) }

// A deleteBatcher fills commits up to what one can do.
type deleteBatcher struct {
	client  *client.Client
	pending []client.Mutation
	cost    int
	err     error
}

func (s *deleteBatcher) add(ctx context.Context, m *commands.Mutation, cost int) {
	if s.cost+cost > commands.MaxMutations {
		s.flush(ctx)
	}
	s.pending, s.cost = append(s.pending, client.Raw(m)), s.cost+cost
}

func (s *deleteBatcher) flush(ctx context.Context) {
	if len(s.pending) > 0 && s.err == nil {
		_, s.err = s.client.Commit(ctx, "", s.pending...)
	}
	s.pending, s.cost = nil, 0
}
