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

// The rules of version 2.
const (
	// BackoffJitter: a backoff is drawn from within a fifth of its length.
	BackoffJitter Rule = 2
	// SuspectsGoAlone: after a lapsed lease, an item's last attempt goes out alone.
	SuspectsGoAlone Rule = 2
	// FailedAttempts: an item keeps its last few errors with their times, where it kept one text.
	FailedAttempts Rule = 2
	// StuckWorkExplained: counts and lists of queues and groups say what is blocked, and when and why items died.
	StuckWorkExplained Rule = 2
	// RemediesHaveACutoff: a redrive or discard of all takes only what was dead at its first step.
	RemediesHaveACutoff Rule = 2
	// IdempotencyKeys: a delivery has one, for which its reply keeps room, and a new message's names its queue.
	IdempotencyKeys Rule = 2
	// GroupRefusalNamesPermission: a caller who may see a group is told which permission it lacks.
	GroupRefusalNamesPermission Rule = 2
	// CreateChangesGroup: creating a group again on the same source takes the settings and adds the types.
	CreateChangesGroup Rule = 2
	// NeedsNamePartitions: a receipt notes in which partitions its command needed its grants.
	NeedsNamePartitions Rule = 2
	// SnapshotVersionsRise: an erase or a deletion raises the version of a stream's snapshot, where it
	// began again at 0. An erase keeps a snapshot that includes none of its events.
	SnapshotVersionsRise Rule = 2
	// EventsHavePostings: an event is filed under its type and its tags.
	EventsHavePostings Rule = 2
	// SnapshotForEachReducer: a snapshot replaces only that of its own reducer and state schema.
	SnapshotForEachReducer Rule = 2
	// UniqueIsBuilt: a collection that holds documents can get a unique pointer. A new one has no * step.
	UniqueIsBuilt Rule = 2
	// ClashNamesPointer: the refusal of a taken unique value has its pointer in a field.
	ClashNamesPointer Rule = 2
	// LastTryIsTheOutcome: receipts/get follows a decision of the first Go client past its lost races.
	LastTryIsTheOutcome Rule = 2
	// MadeIDsLeaveNothing: an ID that the server makes is not indexed, and nothing stays of its message or event.
	// Every message's record is short-lived.
	MadeIDsLeaveNothing Rule = 2
	// SparseFeeds: a feed pins partitions that appear later, and stores nothing for each pair of a source and
	// a partition. A refresh refuses to skip purged events, withdraws an offer that may no longer be read,
	// and stores nothing if it changes nothing. A tail's end names its last offer.
	SparseFeeds Rule = 2
	// KeptIDsAreListed: the IDs that queues and inboxes keep are in lists, by which a deletion finds them.
	KeptIDsAreListed Rule = 2
	// RestoresKeepTheirPosition: a restored cluster knows the position at which it left the history of the one before.
	RestoresKeepTheirPosition Rule = 2
	// EncodedPayloadsHideWhole: data or metadata that is stored as a string is protected whole if any of its fields
	// is, and so is no longer compared with that of a known event.
	EncodedPayloadsHideWhole Rule = 2
	// ExactDurations: a read prints a duration exactly, where it went through a float.
	ExactDurations Rule = 2
	// ExpiringIDs: a command ID of the form until-TIME-… is refused from that time on, and its receipt then goes.
	ExpiringIDs Rule = 2
	// BoundedEntries: an entry ends with the command that brings it to its limit of work or of outcomes. An
	// outcome says how much work its command did.
	BoundedEntries Rule = 2
)
