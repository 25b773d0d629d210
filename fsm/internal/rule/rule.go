// Package rule lists the rules that have changed since version 1. Where one applies, the code asks
// View.Follows, and keeps the earlier behaviour for earlier entries, which a log may hold for ever.
//
// A change needs a rule if it alters what any valid command of an earlier version writes or answers:
// a default, a count of work, even the words of a refusal. A new operation or field needs none, since
// its proto options keep it out of earlier entries.
package rule

// Rule is the version that brought a rule.
type Rule uint32

// Latest is the newest version whose rules this program has.
const Latest = 2
