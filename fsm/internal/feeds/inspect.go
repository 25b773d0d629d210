package feeds

import (
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

func describe(v *kernel.View, f *feed) *commands.Feed {
	info := &commands.Feed{Feed: f.name, Principal: f.principal, Revision: f.Revision, Offered: f.Offered}
	partitions, stats := partitionsOf(v, f), newStatsReader(v, f)
	if f.Sparse && !fits(f, partitions) {
		info.Outgrown = new(true)
	}
	eachCoveredPair(v, f, partitions, func(p pair) {
		v.Spend(0) // A feed is listed whole; the page ends after it.
		c := p.show(f)
		c.Lag = new(stats.unread(p))
		if info.Lag += *c.Lag; p.pending {
			c.Pending = new(true)
		}
		if !p.pending || *c.Lag > 0 && info.Outgrown == nil {
			info.Coverage = append(info.Coverage, c)
		}
	})
	return info
}

func getFeed(v *kernel.View, m *commands.GetFeedRequest) (*commands.FoundFeed, error) {
	f, err := readable(v, m.Principal, m.Feed, nil)
	if err != nil {
		return nil, err
	}
	return &commands.FoundFeed{Cut: v.Cut(), Info: describe(v, f)}, nil
}

func listFeeds(v *kernel.View, m *commands.ListRequest) (*commands.FeedList, error) {
	prefix, paging := feedsKey(v).Name(v.Caller.Principal), m.Paging
	if v.Caller.Admin {
		prefix, paging = feedsKey(v), &commands.Paging{Limit: paging.Limit, Cursor: paging.Cursor}
	}
	return kernel.List(v, prefix, paging,
		func(rest string, _ []byte) *commands.Feed {
			principal, name := v.Caller.Principal, rest
			if v.Caller.Admin {
				principal, name, _ = strings.Cut(rest, "\x00")
			}
			if f := find(v, principal, name); f != nil && strings.HasPrefix(name, m.Paging.Prefix) && requireCovered(v, f) == nil {
				return describe(v, f)
			}
			return nil
		},
		func(items []*commands.Feed, more *commands.More) *commands.FeedList {
			return &commands.FeedList{Cut: v.Cut(), Feeds: items, More: more}
		})
}
