package commands

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Matches reports whether an event of this type and these tags matches the item.
func (m *QueryItem) Matches(eventType string, tags []string) bool {
	// INVARIANT(item-needs-all-tags): An event matches an item only with one of its types and all of its tags.
	lacks := func(tag string) bool { return !slices.Contains(tags, tag) }
	return (len(m.Types) == 0 || slices.Contains(m.Types, eventType)) && !slices.ContainsFunc(m.Tags, lacks)
}

// QueryMatches reports whether such an event matches any of the items. Every event matches a query without any.
func QueryMatches(query []*QueryItem, eventType string, tags []string) bool {
	return len(query) == 0 || slices.ContainsFunc(query, func(item *QueryItem) bool { return item.Matches(eventType, tags) })
}

func (m *QueryItem) refine() *flaw {
	if len(m.Types)+len(m.Tags) == 0 {
		return invalid("needs types, tags or both; for every event, leave out query")
	}
	return nil
}

func (m *Check) refineQuery() *flaw {
	switch {
	case len(m.Sets)+len(m.Topics) == 0:
		return invalid("needs sets, topics or both with query and after")
	case m.Collection+m.Id+m.Set+m.Stream != "" || m.Unique != nil || m.Range != nil || m.ExpectedRevision != nil || m.Generation != nil:
		return invalid("takes only query and after with sets and topics")
	}
	return nil
}

// distinct keeps the first of each tag, and does not change the caller's list.
func distinct(tags []string) []string {
	for i := 1; i < len(tags); i++ {
		if slices.Contains(tags[:i], tags[i]) {
			tags, i = slices.Concat(tags[:i], tags[i+1:]), i-1
		}
	}
	return tags
}

func checkErasedPointers(pointers []string) *flaw {
	// INVARIANT(no-pointers-is-not-all): A list of pointers that came out empty never erases whole events.
	if pointers != nil && len(pointers) == 0 {
		return invalid("is empty; name what to erase, or leave it out to erase whole events").at("pointers")
	}
	for i, pointer := range pointers {
		root, rest, _ := strings.Cut(strings.TrimPrefix(pointer, "/"), "/")
		if !jsontext.Pointer(pointer).IsValid() || root != "data" && root != "headers" && (root != "tags" || strings.Contains(rest, "/")) {
			return invalid("must be a JSON pointer that starts with /data or /headers, or else /tags/TAG, with ~1 for a / in the tag").atIndex("pointers", i)
		}
	}
	return nil
}
