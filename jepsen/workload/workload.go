// Package workload uses a cluster as services would, and checks that each promise was kept.
package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/keyload/keyload/commands"
)

// A Workload is some callers, and the check of all that they saw. Any error is an anomaly.
type Workload interface {
	// Start prepares the workload's database, and gives its callers.
	Start(ctx context.Context) ([]Actor, error)
	// Check runs once the faults have healed and the actors have stopped.
	Check(ctx context.Context) error
}

// An Actor does one step of one caller's work. It is called again and again, from one goroutine.
type Actor func(ctx context.Context, rng *rand.Rand) error

// All makes each workload by its name. Each has a database of that name to itself.
var All = map[string]func(Session) Workload{
	"linearizable": func(s Session) Workload { return &linearizable{Session: s} },
	"transfer":     func(s Session) Workload { return &bank{Session: s} },
	"enrol":        func(s Session) Workload { return &enrol{Session: s} },
	"project":      func(s Session) Workload { return &project{Session: s} },
	"retry":        func(s Session) Workload { return &retry{Session: s} },
	expiringName:   func(s Session) Workload { return &expiring{Session: s} },
	"queue":        func(s Session) Workload { return &delivery{Session: s, source: queue{s}} },
	"group":        func(s Session) Workload { return &delivery{Session: s, source: group{s}} },
	"limits":       func(s Session) Workload { return &limits{Session: s} },
	"follow":       func(s Session) Workload { return &follow{Session: s} },
	"purge":        func(s Session) Workload { return &purge{Session: s} },
	revocationName: func(s Session) Workload { return &revocation{Session: s} },
	"schedules":    func(s Session) Workload { return &schedules{Session: s} },
	"backup":       func(s Session) Workload { return &backup{bank: bank{Session: s}} },
}

// Every workload keeps its streams in this set.
const set = "events"

// encode gives the JSON of one of this package's own payloads, which cannot fail.
func encode[T any](payload T) []byte {
	data, _ := json.Marshal(payload)
	return data
}

func decode[T any](data []byte) (payload T, err error) {
	if err = json.Unmarshal(data, &payload); err != nil {
		err = fmt.Errorf("the payload %q is not one that was written: %w", data, err)
	}
	return payload, err
}

// appendTo makes an event without an ID or an expected revision, so that nothing but the command's
// receipt keeps it from being stored twice.
func appendTo[T any](stream string, payload T) *commands.Mutation {
	event := &commands.NewEvent{Type: "Happened", Data: encode(payload)}
	return &commands.Mutation{Append: &commands.Append{Set: set, Stream: stream, Events: []*commands.NewEvent{event}}}
}

// payloads reads a whole stream, and checks that its revisions have no gap.
func payloads[T any](ctx context.Context, s Session, stream string) ([]T, error) {
	var all []T
	for {
		page, err := Settle(ctx, s, commands.OpReadStream, &commands.ReadStreamRequest{
			Meta: s.scope(), Log: &commands.Log{Set: set, Stream: stream}, After: new(uint64(len(all))), Limit: 1000,
		})
		if err != nil {
			return nil, err
		}
		for _, event := range page.Events {
			payload, err := decode[T](event.Data)
			if err != nil {
				return nil, err
			}
			if all = append(all, payload); event.Revision != uint64(len(all)) {
				return nil, fmt.Errorf("stream %s has revision %d in place %d", stream, event.Revision, len(all))
			}
		}
		if !page.More.GetHasMore() {
			return all, nil
		}
	}
}

// unless gives err if it is not expected.
func unless(err error, expected bool) error {
	if expected {
		return nil
	}
	return err
}

// sameList names the first place where got departs from want.
func sameList[T comparable](what string, got, want []T) error {
	if slices.Equal(got, want) {
		return nil
	}
	i := 0
	for i < len(got) && i < len(want) && got[i] == want[i] {
		i++
	}
	return fmt.Errorf("%s: %d found and %d expected; from place %d they are %+v and should be %+v",
		what, len(got), len(want), i+1, got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
}
