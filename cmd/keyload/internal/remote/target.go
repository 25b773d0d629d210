// Package remote finds the cluster that a command is meant for, and connects to it.
package remote

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/cmd/keyload/internal/contexts"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
)

// A Target is what flags and variables say about the cluster to use.
type Target struct {
	// Flags are to be added to each command that calls Connect.
	Flags *pflag.FlagSet

	given   contexts.Context
	context string
	timeout time.Duration
}

// NewTarget declares the flags.
func NewTarget() *Target {
	f := pflag.NewFlagSet("cluster", pflag.ContinueOnError)
	t := &Target{Flags: f}
	f.StringSliceVar(&t.given.Addresses, "addr", nil, "the gRPC `ADDRS` of the nodes, with commas")
	f.StringVar(&t.given.KeyFile, "key-file", "", "the `FILE` that holds your key; or set KEYLOAD_KEY")
	f.StringVar(&t.given.CAFile, "ca", "", "the PEM `FILE` to trust, such as the cluster's ca.pem")
	f.BoolVar(&t.given.Plaintext, "plaintext", false, "use no TLS, even off loopback")
	f.StringVar(&t.context, "context", "", "the `NAME` of a saved context")
	f.StringVar(&t.given.Tenant, "tenant", "", "the tenant's `NAME`, if not your own")
	f.StringVar(&t.given.Database, "database", "", "the database's `NAME`, if not default")
	f.StringVar(&t.given.Partition, "partition", "", "the partition's `NAME`, if not default")
	f.DurationVar(&t.timeout, "timeout", 30*time.Second, "how long to keep trying one request")
	options.FromEnvironment(f, "addr", "key-file", "ca", "context", "tenant", "database", "partition", "timeout")
	return t
}

// Resolve combines flags, variables and a context, in that order. The result has its Key.
func (t *Target) Resolve() (contexts.Context, error) {
	c := t.given
	if !t.Flags.Changed("key-file") {
		c.Key = os.Getenv("KEYLOAD_KEY")
	}
	if t.Flags.Changed("context") {
		c = t.flagsOnly()
	}
	if hasKey := c.Key+c.KeyFile != ""; !hasKey || len(c.Addresses) == 0 || t.context != "" {
		saved, err := contexts.Load(cmp.Or(t.context, contexts.Current()))
		switch {
		case errors.Is(err, contexts.ErrNoLocal) && len(c.Addresses) > 0:
		case errors.Is(err, contexts.ErrNoLocal) && hasKey:
			c.Addresses = []string{client.DefaultAddress}
		case err != nil:
			return c, err
		// INVARIANT(saved-key-stays-home): A context's key goes only to that context's addresses.
		case !slices.ContainsFunc(c.Addresses, func(a string) bool { return !slices.Contains(saved.Addresses, a) }):
			c = completed(c, saved)
		case t.context != "":
			c = scoped(c, saved)
		}
	}
	return withKey(c)
}

// flagsOnly leaves out what variables say about a cluster, since they may be about another one.
func (t *Target) flagsOnly() contexts.Context {
	c := t.given
	if !t.Flags.Changed("addr") {
		c.Addresses = nil
	}
	if !t.Flags.Changed("key-file") {
		c.KeyFile = ""
	}
	if !t.Flags.Changed("ca") {
		c.CAFile = ""
	}
	return c
}

func completed(c, saved contexts.Context) contexts.Context {
	if len(c.Addresses) == 0 {
		c.Addresses = saved.Addresses
	}
	if c.Key+c.KeyFile == "" {
		c.Key, c.KeyFile = saved.Key, saved.KeyFile
	}
	if c.CAFile == "" && !c.Plaintext {
		c.CAFile, c.Plaintext = saved.CAFile, saved.Plaintext
	}
	return scoped(c, saved)
}

func scoped(c, saved contexts.Context) contexts.Context {
	c.Tenant = cmp.Or(c.Tenant, saved.Tenant)
	c.Database = cmp.Or(c.Database, saved.Database)
	c.Partition = cmp.Or(c.Partition, saved.Partition)
	return c
}

func withKey(c contexts.Context) (_ contexts.Context, err error) {
	if c.Key == "" && c.KeyFile != "" {
		if c.Key, err = ReadSecret(c.KeyFile); err != nil {
			return c, err
		}
	}
	if c.KeyFile = ""; c.Key == "" {
		return c, options.Usagef("there is no key for %s; name its file with --key-file, or set KEYLOAD_KEY", strings.Join(c.Addresses, ","))
	}
	if c.Plaintext {
		c.CAFile = ""
	}
	return c, nil
}

// ReadSecret reads a file that holds one secret. Its errors leave out the name, which is the secret
// itself when a user mistakes the flag.
func ReadSecret(name string) (string, error) {
	const limit = 4096
	file, err := os.Open(name)
	if err != nil {
		return "", fmt.Errorf("cannot read the file named for the key or secret: %w", errors.Unwrap(err))
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit))
	if secret := strings.TrimSpace(string(content)); err == nil && secret != "" && len(content) < limit {
		return secret, nil
	}
	return "", fmt.Errorf("%s must hold one key or secret, and nothing else", name)
}
