package fsm_test

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
)

// The feed and the purges of TestDeliveryAgainstAModel.

type modelFeed struct {
	acked map[string]uint64 // a sequence for each covered partition
	offer []*letter
	token string
}

// purge drops the first retained event of a log, or deletes a stream.
func (o *office) purge(t *rapid.T) {
	partition, log := rapid.SampledFrom([]string{"default", "other"}).Draw(t, "partition"), rapid.SampledFrom([]string{"a", "b", "t"}).Draw(t, "log")
	doomed := o.lettersWhere(func(e *letter) bool { return e.partition == partition && e.log == log && !e.purged })
	if len(doomed) == 0 {
		return
	}
	names, mutation := `"topic":"t"`, fmt.Sprintf(`"delete_stream":{"set":"s","stream":%q}`, log)
	if log != "t" {
		names = fmt.Sprintf(`"set":"s","stream":%q`, log)
	}
	if log == "t" || rapid.Bool().Draw(t, "one") {
		head := o.ask("streams/read", `{"partition":%q,%s}`, partition, names).(*commands.StreamPage).Head
		doomed, mutation = doomed[:1], fmt.Sprintf(`"purge":{%s,"through":%d}`, names, head.FirstRevision)
	}
	last := doomed[len(doomed)-1]
	var want error
	for name, l := range o.lines {
		if l.covers != nil && partition == "default" && l.covers(last) && o.group(name).Checkpoint < last.sequence {
			want = commands.ResourceExhausted
		}
	}
	if o.feed != nil && slices.Contains(o.unacked(), last) {
		want = commands.ResourceExhausted
	}
	if o.expect(want, "commit", `{"partition":%q,"mutations":[{%s}]}`, partition, mutation) {
		for _, e := range doomed {
			e.purged = true
		}
	}
}

// unacked includes the events of partitions that the feed has yet to take in.
func (o *office) unacked() []*letter {
	return o.lettersWhere(func(e *letter) bool { return !e.purged && e.sequence > o.feed.acked[e.partition] })
}

func (o *office) useFeed(t *rapid.T) {
	f := o.feed
	switch choice := rapid.IntRange(0, 9).Draw(t, "action"); {
	case o.version == 1:
	case f == nil:
		o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"},{"topic":"t"}]}`)
		o.feed = &modelFeed{acked: map[string]uint64{}}
		o.coverAll()
	case choice == 9:
		o.ask("event-feeds/release", `{"feed":"f"}`)
		o.feed = nil
	case choice > 6 && f.offer != nil:
		o.expect(commands.Conflict, "event-feeds/refresh", `{"feed":"f"}`)
	case choice > 6:
		o.ask("event-feeds/refresh", `{"feed":"f"}`)
		o.coverAll()
	case choice < 4 && f.offer != nil:
		o.ask("event-feeds/ack", `{"feed":"f","token":%q}`, f.token)
		for _, e := range f.offer {
			f.acked[e.partition] = e.sequence
		}
		f.offer = nil
	default:
		limit := rapid.IntRange(1, 5).Draw(t, "limit")
		refresh := rapid.Bool().Draw(t, "refresh")
		if refresh && f.offer == nil {
			o.coverAll()
		}
		unacked := slices.DeleteFunc(o.unacked(), func(e *letter) bool { _, covered := f.acked[e.partition]; return !covered })
		if f.offer == nil && len(unacked) > 0 {
			f.offer = unacked[:min(limit, len(unacked))]
		}
		offer := o.ask("event-feeds/offer", `{"feed":"f","limit":%d,"refresh_partitions":%t}`, limit, refresh).(*commands.Offer)
		if f.token = offer.Token; !slices.EqualFunc(offer.Events, f.offer, func(got *commands.Event, want *letter) bool {
			return got.Partition == want.partition && got.Sequence == want.sequence
		}) {
			t.Fatalf("offered %v, want %v", offer.Events, f.offer)
		}
	}
}

func (o *office) coverAll() {
	for _, p := range o.ask("partitions/list", `{}`).(*commands.PartitionList).Partitions {
		o.feed.acked[p.Partition] += 0
	}
}
