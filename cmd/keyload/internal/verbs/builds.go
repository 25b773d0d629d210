package verbs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/watch"
)

const buildPoll = 200 * time.Millisecond

// awaitBuilds shows the progress of what a request has named, until it is ready or blocked.
func (c call) awaitBuilds(ctx context.Context, put *commands.PutResourceRequest) error {
	request := &commands.GetResourceRequest{Meta: &commands.Meta{Tenant: put.Meta.Tenant, Database: put.Meta.Database}, Kind: put.Kind, Name: put.Name}
	indexes := slices.Concat(put.Settings.Indexes, put.AddIndexes)
	var bar terminal.Bar
	defer func() { bar.Close() }()
	for total := uint64(0); ; watch.Sleep(ctx, buildPoll) {
		found, err := remote.Call(ctx, c.cluster, commands.OpGetResource, request)
		if err != nil {
			return fmt.Errorf("the settings are stored and the build goes on; see it with `keyload resources get`: %w", err)
		}
		builds := slices.DeleteFunc(found.Resource.Builds, func(b *commands.Build) bool {
			return !slices.Contains(put.Settings.Unique, b.Unique) && !slices.ContainsFunc(indexes, func(i *commands.Index) bool { return i.Name == b.Index })
		})
		if len(builds) == 0 {
			return nil
		}
		var all, left uint64
		for _, b := range builds {
			if b.Blocked != nil {
				return fmt.Errorf("the settings are stored, but the build is blocked: %w", b.Blocked)
			}
			all, left = all+b.GetTotal(), left+b.GetTotal()-b.GetDone()
		}
		if total == 0 {
			total, bar = all, terminal.Count("Building", int64(all), "documents")
		}
		bar.Set(int64(total - min(left, total)))
	}
}
