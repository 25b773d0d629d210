package commands

import "time"

// The limits. Those on a single field, such as limit, wait and lease, are its rule in the .proto.
const (
	MaxNameBytes    = 256
	MaxTextBytes    = 4096
	MaxPayloadBytes = 1 << 20 // one data with its headers, or a state
	MaxPayloadDepth = 64
	MaxCommandBytes = 8 << 20
	MaxMutations    = 1000
	MaxEvents       = 1000   // in one command
	MaxTags         = 10_000 // of those events together

	MaxPriority        = 9 // and its negative is the lowest
	DefaultMaxAttempts = 25

	DefaultPageItems = 100
	MaxPageItems     = 1000
	MaxReplyBytes    = 8 << 20

	// MaxMessageBytes is what a transport must carry: the largest request or reply, in its envelope.
	MaxMessageBytes = MaxCommandBytes + 1<<20

	// MaxWork is how many events or rows one request may read, purge, erase or scan.
	MaxWork = 10_000
	// MaxWorkBytes is their size together, so that no command holds up the others for long.
	MaxWorkBytes = 128 << 20

	MaxIndexes         = 16        // of one collection
	MaxIndexEntryBytes = 2048      // the values of one entry, as the index holds them
	MaxIndexEntries    = 1000      // of one document, in one index
	MaxIndexedBytes    = 256 << 10 // those entries together

	MaxSnapshots   = 3      // of one stream, each for another reducer or state schema
	MaxFeeds       = 1000   // of one principal
	MaxCoverage    = 50_000 // of one feed: its sources times its partitions
	MaxOpenStreams = 1000   // of one principal, on one node

	MaxScheduleBytes = 64 << 10 // its data with its headers

	MaxWait        = time.Minute
	CursorLifetime = 24 * time.Hour

	// MaxDuration and MaxYear keep every due time within 64 bits of nanoseconds.
	MaxDuration = 100 * 365 * 24 * time.Hour
	MaxYear     = 2200
)

// Names with a fixed meaning.
const (
	Default = "default" // the tenant, database, partition or domain where none is named
	Admin   = "admin"   // the principal that can do everything
	// EncodingHeader says that an item's data is a JSON string that stands for a payload of another format.
	EncodingHeader = "_keyload_encoding"
	// MetadataEncodingHeader says the same of the header MetadataHeader, which stands for another store's metadata.
	MetadataEncodingHeader = "_keyload_metadata_encoding"
	MetadataHeader         = "metadata"
)
