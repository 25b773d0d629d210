package commands

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

func (m *GetDocumentRequest) refine() *flaw {
	return either("id", "unique", m.Id != "", m.Unique != nil)
}

func (m *Check) refine() *flaw {
	hasRevision := m.Id != "" || m.Stream != ""
	switch {
	case len(m.Sets)+len(m.Topics)+len(m.Query) > 0 || m.After > 0:
		return m.refineQuery()
	case count(m.Id != "", m.Unique != nil, m.Range != nil, m.Stream != "") != 1,
		(m.Set != "") != (m.Stream != ""), (m.Set != "") == (m.Collection != ""):
		return invalid("needs either set and stream, or sets or topics, or collection and one of id, unique and range")
	case hasRevision && m.ExpectedRevision == nil:
		return missing().at("expected_revision")
	case !hasRevision && m.ExpectedRevision != nil:
		return invalid("applies only with id or stream").at("expected_revision")
	case m.Stream == "" && m.Generation != nil:
		return invalid("applies only with stream").at("generation")
	}
	return nil
}

func (m *ExpectedRange) refine() *flaw {
	if m.Count == nil && len(m.First) == 0 {
		return invalid("needs count, first or both")
	}
	return nil
}

// No value is below null, so as a bound it can only be meant as none.
func (m *IndexRange) refine() *flaw {
	for _, bound := range []*[]byte{&m.From, &m.Before} {
		if string(*bound) == "null" {
			*bound = nil
		}
	}
	return nil
}

func (m *Index) refine() *flaw {
	var deepest string // Up to its last * step.
	for i, pointer := range m.Fields {
		if !jsontext.Pointer(pointer).IsValid() || slices.Index(m.Fields, pointer) < i {
			return invalid("must be a JSON pointer into data, such as /status, given once").atIndex("fields", i)
		}
		at := strings.LastIndex(pointer+"/", "/*/")
		switch array := (pointer + "/")[:at+len("/*/")]; {
		case at < 0 || strings.HasPrefix(deepest, array):
		case strings.HasPrefix(array, deepest):
			deepest = array
		default:
			return invalid("goes through another array than an earlier field; give each array its own index").atIndex("fields", i)
		}
	}
	return nil
}

func namedOnce(field string, indexes []*Index) *flaw {
	for i, index := range indexes {
		if slices.ContainsFunc(indexes[:i], func(earlier *Index) bool { return earlier.Name == index.Name }) {
			return invalid("has the name of an earlier index; give each its own").atIndex(field, i)
		}
	}
	return nil
}

func (m *PutResourceRequest) refineIndexChanges() *flaw {
	switch {
	case len(m.AddIndexes)+len(m.DropIndexes) == 0:
		return nil
	case m.Kind != "collection":
		return invalid("add_indexes and drop_indexes apply only to a collection")
	case len(m.Settings.Indexes) > 0 || slices.Contains(m.Reset_, "indexes"):
		return invalid("takes either all indexes, or add_indexes and drop_indexes")
	case slices.ContainsFunc(m.AddIndexes, func(index *Index) bool { return slices.Contains(m.DropIndexes, index.Name) }):
		return invalid("both adds and drops an index; choose one")
	}
	return namedOnce("add_indexes", m.AddIndexes)
}
