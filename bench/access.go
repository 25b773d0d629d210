package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/commands"
)

func accessCommand(s *settings) *cobra.Command {
	return s.alone("access", "Compare a principal with 100 grants with admin, and protected pages with plain ones", func(ctx context.Context, _ []string) error {
		return s.withCluster(ctx, "access", nil, func(c *cluster) error {
			admin := c.store().transport
			ordinary, err := ordinaryPrincipal(ctx, c)
			if err := errors.Join(err, seedStreams(ctx, c), seedPages(ctx, admin)); err != nil {
				return err
			}
			return errors.Join(
				c.contrast(ctx, "grants/read", kind(readSeeded).through(admin), kind(readSeeded).through(ordinary)),
				c.contrast(ctx, "grants/commit", kind(commitSeeded).through(admin), kind(commitSeeded).through(ordinary)),
				c.contrast(ctx, "protected", readingPage(ordinary, plainSet), readingPage(ordinary, protectedSet)))
		})
	})
}

const plainSet, protectedSet = "page-plain", "page-protected"

// ordinaryPrincipal has 100 grants, of which those that it needs come last.
func ordinaryPrincipal(ctx context.Context, c *cluster) (transport, error) {
	var grants []*commands.Grant
	grant := func(kind, resource string) {
		grants = append(grants, &commands.Grant{Kind: kind, Resource: resource, Permissions: []string{"read", "write"}})
	}
	for i := range 96 {
		grant([]string{"set", "collection", "queue"}[i%3], fmt.Sprint("other-", i, []string{"", "*"}[i%2]))
	}
	grant("set", "page-*")
	grant("set", orders)
	grant("collection", orders)
	grant("queue", emails)
	admin := c.store().transport
	if err := send(ctx, admin, commands.OpPutPrincipal, &commands.PutPrincipalRequest{Name: "service", Grants: grants}); err != nil {
		return nil, err
	}
	created, err := call(ctx, admin, commands.OpCreateKey, &commands.CreateKeyRequest{Principal: "service"})
	if err != nil {
		return nil, err
	}
	service, err := c.dial(ctx, created.Key)
	if err != nil {
		return nil, err
	}
	return service.Do, nil
}

func seedPages(ctx context.Context, admin transport) error {
	protected := &commands.Settings{Protected: []string{"/data/customer", "/data/lines/*/sku"}}
	return errors.Join(
		send(ctx, admin, commands.OpPutResource, &commands.PutResourceRequest{Kind: "set", Name: protectedSet, Settings: protected}),
		admin.commit(ctx, appendAny(plainSet, "page", newEvents(100, payload)), appendAny(protectedSet, "page", newEvents(100, payload))))
}

func readingPage(d transport, set string) operation {
	return func(ctx context.Context, _ int) (int, error) {
		page, err := call(ctx, d, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Set: set, Stream: "page"}})
		if err := expect(err, len(page.GetEvents()), 100); err != nil {
			return 0, err
		}
		if redacted := page.Events[0].Redacted; redacted != (set == protectedSet) {
			return 0, fmt.Errorf("%s came back with redacted = %t", set, redacted)
		}
		return 1, nil
	}
}
