// Package resources configures and lists collections, sets, topics and queues.
package resources

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/documents"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/retention"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{Operations: []kernel.Operation{
	kernel.OnWrite(commands.OpPutResource, putResource),
	kernel.OnRead(commands.OpGetResource, getResource),
	kernel.OnRead(commands.OpListResources, listResources),
	kernel.OnRead(commands.OpListPartitions, listPartitions),
	kernel.OnRead(commands.OpListDatabases, listDatabases),
}}

// effectiveSettings spells out the defaults.
func effectiveSettings(d *kernel.Definition) *commands.Settings {
	s := d.Settings
	effective := &commands.Settings{Domain: kernel.OrDefault(s.GetDomain()), Protected: s.GetProtected(), Unique: s.GetUnique(), Indexes: s.GetIndexes(), Retain: s.GetRetain()}
	if d.Kind == kernel.QueueKind {
		effective.Retry, effective.MaxMessages = delivery.RetryOrDefault(s.GetRetry()), new(s.GetMaxMessages())
		effective.Limits = s.GetLimits()
	}
	return effective
}

func putResource(tx *kernel.Txn, m *commands.PutResourceRequest) (*commands.Done, error) {
	r := tx.Resource(kernel.KindNamed(m.Kind), m.Name)
	// INVARIANT(settings-need-all-partitions): A key for some partitions changes nothing that holds in all.
	if err := tx.RequireIn(kernel.AllPartitions, r.Definition, kernel.MayManage); err != nil {
		return nil, err
	}
	settings := &commands.Settings{Retry: &commands.Retry{}}
	proto.Merge(settings, r.Settings)
	kernel.Override(settings.ProtoReflect(), m.Settings.ProtoReflect(), m.Reset_)
	settings.Limits = delivery.LimitsOrNil(settings.Limits)

	// INVARIANT(unprotecting-needs-raw): Changing a setting shows nobody a field that they could not see.
	if !containsAll(settings.Protected, r.Settings.GetProtected()) {
		if err := tx.RequireIn(kernel.AllPartitions, r.Definition, kernel.MayRaw); err != nil {
			return nil, err
		}
	}
	old := r.Settings
	tx.Define(r.Definition)
	r.Settings = settings
	if r.Kind == kernel.CollectionKind {
		settings.Indexes = append(slices.DeleteFunc(settings.Indexes, func(ix *commands.Index) bool {
			return slices.Contains(m.DropIndexes, ix.Name) || slices.ContainsFunc(m.AddIndexes, func(added *commands.Index) bool { return added.Name == ix.Name })
		}), m.AddIndexes...)
		if err := documents.Reconfigure(tx, r, old); err != nil {
			return nil, err
		}
	}
	tx.Save(r.Definition.Key(), &r.Resource)
	retention.TrackRetention(tx, r.Definition)
	tx.Signal(kernel.AccessChange)
	return &commands.Done{}, nil
}

func containsAll(all, some []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}
