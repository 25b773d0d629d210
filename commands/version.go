package commands

import (
	"fmt"
	"strings"
)

// VersionError says that a request uses something that came after the version at hand.
type VersionError struct {
	// Feature is an operation's name, or the path of a field, with its value if only that is new:
	// `queues/pause`, `mutations[0].enqueue.priority` or `state "blocked"`.
	Feature string
	// Since is the cluster version that brought it.
	Since uint32
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("%s needs cluster version %d", e.Feature, e.Since)
}

// VersionOf returns the oldest cluster version that has the operation, and every field and value
// that the request sets. If that is above limit, the error is a *VersionError for the first of
// them that is. If this program does not know one of them, the error is a Problem. Only an error
// allocates.
func (op *Operation) VersionOf(request Request, limit uint32) (uint32, error) {
	scan := versionScan{limit: limit}
	f := scan.need(op.Since)
	if f != nil {
		f.path = op.Name
	} else {
		f = scanRequest(&scan, request)
	}
	switch {
	case f == nil:
		return scan.needed, nil
	case f.since > 0:
		return 0, &VersionError{Feature: strings.TrimSpace(f.path + " " + f.text), Since: f.since}
	}
	return 0, f.problem()
}

// versionScan is the state of the generated scanVersions methods.
type versionScan struct{ needed, limit uint32 }

func (s *versionScan) need(since uint32) *flaw {
	// INVARIANT(newer-request-refused): Nothing of a later version passes for an earlier one, whose
	// nodes would ignore it.
	if since > s.limit {
		return &flaw{since: since}
	}
	s.needed = max(s.needed, since)
	return nil
}

// needValue takes a value of a one_of, with the version that brought it: 0 if none did.
func (s *versionScan) needValue(value string, since uint32) *flaw {
	if since == 0 {
		return invalid("has a value that this version does not know; use the .proto files of this server's version")
	}
	f := s.need(since)
	if f != nil {
		f.text = `"` + value + `"`
	}
	return f
}

// needWith takes a field that is given together with another, with the version that allowed that.
func (s *versionScan) needWith(other string, since uint32) *flaw {
	f := s.need(since)
	if f != nil {
		f.text = "with " + other
	}
	return f
}
