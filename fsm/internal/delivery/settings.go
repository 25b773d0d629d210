package delivery

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// RetryOrDefault fills in what a queue or a group has not set.
func RetryOrDefault(set *commands.Retry) *commands.Retry {
	or := func(d *durationpb.Duration, otherwise time.Duration) *durationpb.Duration {
		if d == nil {
			return durationpb.New(otherwise)
		}
		return d
	}
	retry := &commands.Retry{
		Lease: or(set.GetLease(), 30*time.Second), MaxAttempts: new(uint32(commands.DefaultMaxAttempts)),
		Backoff: or(set.GetBackoff(), time.Second), MaxBackoff: or(set.GetMaxBackoff(), 10*time.Minute),
	}
	if set != nil && set.MaxAttempts != nil {
		retry.MaxAttempts = set.MaxAttempts
	}
	return retry
}

// PolicyOf applies a request's lease, if any, to the settings of a queue or a group.
func PolicyOf(retry *commands.Retry, lease *durationpb.Duration) leasequeue.Policy {
	retry = RetryOrDefault(retry)
	return leasequeue.Policy{
		Lease: int64(cmp.Or(lease, retry.Lease).AsDuration()), MaxAttempts: *retry.MaxAttempts,
		Backoff: int64(retry.Backoff.AsDuration()), MaxBackoff: int64(retry.MaxBackoff.AsDuration()),
	}
}

// LimitsOrNil gives limits as they are stored: absent if there are none.
func LimitsOrNil(limits *commands.Limits) *commands.Limits {
	if limits.SizeVT() == 0 {
		return nil
	}
	return limits
}
