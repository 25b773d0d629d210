package main

import (
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/outbox"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
)

func outboxCommand(target *remote.Target) *cobra.Command {
	var (
		webhook                  outbox.WebhookConfig
		secretFile               string
		concurrency              int
		lease, grace             time.Duration
		allPartitions, untilIdle bool
	)
	drain := &cobra.Command{
		Use:   "drain QUEUE --webhook URL",
		Short: "Post a queue's messages to a webhook",
		Long: `Posts each message's data to a URL, with an Idempotency-Key, until SIGTERM or Ctrl-C.
A 2xx answer finishes the message; after any other it is tried again later. A 429, or an answer
with Retry-After, costs it no attempt. Any number of drains can share a queue.`,
		Example: "  keyload outbox drain emails --webhook https://mail.example.com/send --secret-file webhook.secret",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			if webhook.URL == "" || concurrency < 1 || lease < 0 || grace < 0 {
				return options.Usagef("a drain needs --webhook, a --concurrency of at least 1, and no negative duration")
			}
			if secretFile != "" {
				if webhook.Secret, err = remote.ReadSecret(secretFile); err != nil {
					return err
				}
			}
			hook, err := outbox.NewWebhook(webhook)
			if err != nil {
				return options.Usagef("%w", err)
			}
			cluster, err := target.Connect()
			if err != nil {
				return err
			}
			defer cluster.Close()
			work := []client.QueueWorkOption{client.Concurrency(concurrency), client.Lease(lease), client.Grace(grace), client.Logger(slog.New(slog.NewTextHandler(os.Stderr, nil)))}
			if allPartitions {
				work = append(work, client.AllPartitions())
			}
			if untilIdle {
				work = append(work, client.UntilIdle())
			}
			return outbox.Drain(terminal.UntilSignal(), cluster.Client, args[0], hook.Publish, work...)
		},
	}
	f := drain.Flags()
	f.StringVar(&webhook.URL, "webhook", "", "the `URL` to post to; use the variable if it holds a secret")
	f.StringVar(&secretFile, "secret-file", "", "a `FILE` with the secret for Standard Webhooks signatures")
	f.DurationVar(&webhook.Timeout, "webhook-timeout", outbox.DefaultTimeout, "how long the webhook has to answer")
	f.IntVar(&concurrency, "concurrency", client.DefaultConcurrency, "how many messages to post at once")
	f.DurationVar(&lease, "lease", 0, "how long a claim lasts before it is renewed (default: the queue's lease)")
	f.DurationVar(&grace, "grace", 10*time.Second, "how long posts in flight may take once the drain is told to stop")
	f.BoolVar(&allPartitions, "all-partitions", false, "drain the queue in every partition of the database")
	f.BoolVar(&untilIdle, "until-idle", false, "stop once nothing is due")
	options.FromEnvironment(f, "webhook", "secret-file", "webhook-timeout", "concurrency")
	noun := options.Noun("outbox", "Carry a queue's messages to the outside", drain)
	noun.PersistentFlags().AddFlagSet(target.Flags)
	return noun
}
