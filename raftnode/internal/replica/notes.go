package replica

import (
	"strings"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

const skipPrefix = "skip "

// SkipEntry returns the entry that records a skip: one note, which a keyload that knows no skips
// passes over. It alone has no time, so that it is found without unpacking every entry.
func SkipEntry(version uint32, skip logentry.Skip) []byte {
	return new(Codec).Encode(Header{Version: version}, []Item{{Data: []byte(skipPrefix + skip.String()), Note: true}})
}

// skipIn returns the skip that an entry records, if it records one.
func skipIn(entry *raft.Log) (logentry.Skip, bool) {
	r := varint.NewReader(entry.Data)
	if version, time := r.Number(), r.Number(); entry.Type == raft.LogCommand && time == 0 {
		if _, items, err := new(Codec).decode(entry.Data, uint32(version)); err == nil && len(items) == 1 && items[0].Note {
			text, isSkip := strings.CutPrefix(string(items[0].Data), skipPrefix)
			skip, err := logentry.ParseSkip(text)
			return skip, isSkip && err == nil
		}
	}
	return logentry.Skip{}, false
}

// lookahead knows the skips that the log records. Each lies after the entry that it is about.
type lookahead struct {
	// committed has all those up to the entry scanned, and uncommitted the later ones, which a
	// leader may yet overrule.
	committed, uncommitted []logentry.Skip
	scanned                uint64
}

// scan reads what follows the applied entries.
func (l *lookahead) scan(log *raftlog.Log, applied, committed uint64) error {
	l.uncommitted = nil
	for index, last := max(l.scanned, applied)+1, log.Last(); index <= last; index++ {
		entry, err := log.Entry(index)
		if err != nil {
			return log.Err() // It is nil if a leader has just overruled the rest.
		}
		skip, found := skipIn(&entry)
		if index <= committed {
			l.scanned = index
		}
		// INVARIANT(skip-is-committed-first): No replica acts on a skip that the log could still lose.
		if found && index <= committed {
			l.committed = append(l.committed, skip)
		} else if found {
			l.uncommitted = append(l.uncommitted, skip)
		}
	}
	return nil
}

// SkippedIn returns the commands of one entry that a replica has skipped.
func SkippedIn(entry uint64, past raftlog.Record) []int { return commandsOf(entry, past.Skipped) }

// commandsOf returns the commands of one entry that are among the skips.
func commandsOf(entry uint64, skips []logentry.Skip) (commands []int) {
	for _, skip := range skips {
		if skip.Entry == entry {
			commands = append(commands, skip.Command)
		}
	}
	return commands
}
