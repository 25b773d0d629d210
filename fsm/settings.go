package fsm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// retryOrDefault fills in what a queue or a group has not set.
func retryOrDefault(set *commands.Retry) *commands.Retry {
	or := func(d *durationpb.Duration, otherwise time.Duration) *durationpb.Duration {
		if d == nil {
			return durationpb.New(otherwise)
		}
		return d
	}
	retry := &commands.Retry{
		Lease: or(set.GetLease(), 30*time.Second), MaxAttempts: new(uint32(25)),
		Backoff: or(set.GetBackoff(), time.Second), MaxBackoff: or(set.GetMaxBackoff(), 10*time.Minute),
	}
	if set != nil && set.MaxAttempts != nil {
		retry.MaxAttempts = set.MaxAttempts
	}
	return retry
}

// effectiveSettings spells out the defaults.
func (d *definition) effectiveSettings() *commands.Settings {
	s := d.Settings
	effective := &commands.Settings{Domain: orDefault(s.GetDomain()), Protected: s.GetProtected(), Unique: s.GetUnique(), Retain: s.GetRetain()}
	if d.kind == queueKind {
		effective.Retry, effective.MaxMessages = retryOrDefault(s.GetRetry()), new(s.GetMaxMessages())
	}
	return effective
}

func putResource(tx *txn, m *commands.PutResourceRequest) (*commands.Done, error) {
	r, err := tx.open(kindNamed(m.Kind), m.Name, mayManage)
	if err != nil {
		return nil, err
	}
	settings := &commands.Settings{Retry: &commands.Retry{}}
	proto.Merge(settings, r.Settings)
	override(settings.ProtoReflect(), m.Settings.ProtoReflect(), m.Reset_)

	// INVARIANT(unprotecting-needs-raw): Changing a setting shows nobody a field that they could not see.
	if !containsAll(settings.Protected, r.Settings.GetProtected()) {
		if err := tx.require(r, mayRaw); err != nil {
			return nil, err
		}
	}
	// INVARIANT(unique-from-the-start): No document is older than a unique pointer of its collection.
	if !containsAll(r.Settings.GetUnique(), settings.Unique) && tx.occupied(r.definition) {
		return nil, commands.Validation.Errorf("collection %q holds documents, so it can get no new unique pointer; set it on a new collection, and copy them there", m.Name)
	}
	tx.define(r.definition)
	r.Settings = settings
	tx.save(r.definition.key(), &r.Resource)
	if k := newKey(retentionTable).number(r.Id); settings.Retain != nil {
		tx.writes.Put(k, []byte{})
	} else {
		tx.writes.Delete(k)
	}
	tx.signal(accessChange)
	return &commands.Done{}, nil
}

// override replaces the settings that are given, and clears those to reset.
func override(settings, given protoreflect.Message, reset []string) {
	fields := settings.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case schema.RuleOf(field).GetEmbed():
			override(settings.Mutable(field).Message(), given.Get(field).Message(), reset)
		case given.Has(field):
			settings.Set(field, given.Get(field))
		case slices.Contains(reset, field.TextName()):
			settings.Clear(field)
		}
	}
}

func containsAll(all, some []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}

// occupied reports whether a collection or a topic holds anything in any partition.
func (v *view) occupied(d *definition) (found bool) {
	v.scan(newKey(occupancyTable).number(d.Id), func(_, _ []byte) bool {
		found = true
		return false
	})
	return found
}
