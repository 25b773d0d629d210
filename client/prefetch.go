package client

import (
	"errors"

	"github.com/keyload/keyload/commands"
)

const (
	// singleReads is how many documents a pass reads one by one before it begins to guess. Most documents
	// that are not named by a key are shared by many events.
	singleReads = 4
	// guessingPasses bounds the passes that a chain of reads can cost, each of which depends on the last.
	guessingPasses = 4
)

// A prefetcher reads the documents of a batch of events in bulk, though the handler asks for one at a time.
// Asked for the document of an event's key, it reads those of all keys. Others it guesses to be absent, and
// then reads together for the next pass. A guess is checked by the commit, like any read.
type prefetcher struct {
	keys []string
	key  string // Of the event at hand.

	found           map[item]prefetched
	keyed           map[string]bool     // By collection.
	guesses         map[string][]string // The same.
	singles, passes int
}

type prefetched struct {
	document *commands.Document
	err      error
}

func newPrefetcher(keys []string) *prefetcher {
	return &prefetcher{keys: keys, found: make(map[item]prefetched, len(keys)), keyed: map[string]bool{}, guesses: map[string][]string{}}
}

func (p *prefetcher) document(tx *Tx, collection, id string) *commands.Document {
	wanted := item{resource: collection, name: id}
	found, ok := p.found[wanted]
	if !ok && id == p.key && !p.keyed[collection] {
		p.keyed[collection] = true
		p.read(tx, collection, p.keys)
		found, ok = p.found[wanted]
	}
	switch {
	case ok:
	case p.singles < singleReads || p.passes == guessingPasses:
		p.singles++
		p.read(tx, collection, []string{id})
		found = p.found[wanted]
	default:
		p.guesses[collection] = append(p.guesses[collection], id)
		return &commands.Document{Id: id}
	}
	tx.must(found.err)
	tx.steps.bytes += len(found.document.Data)
	return found.document
}

// guessing reports whether this pass has guessed.
func (p *prefetcher) guessing() bool { return len(p.guesses) > 0 }

// resolveGuesses reads the documents that were guessed, and reports whether all are absent indeed.
func (p *prefetcher) resolveGuesses(tx *Tx) (right bool) {
	right = true
	for collection, ids := range p.guesses {
		p.read(tx, collection, ids)
		for _, id := range ids {
			d := p.found[item{resource: collection, name: id}].document
			right = right && d != nil && d.Revision == 0
		}
	}
	clear(p.guesses)
	p.passes++
	return right
}

// read reads the first of some documents: all, unless they are more than a commit would use.
func (p *prefetcher) read(tx *Tx, collection string, ids []string) {
	seen := make(map[string]struct{}, len(ids))
	unread := make([]string, 0, len(ids))
	for _, id := range ids {
		if _, known := p.found[item{resource: collection, name: id}]; !known {
			if seen[id] = struct{}{}; len(seen) > len(unread) {
				unread = append(unread, id)
			}
		}
	}
	for limit, bytes := commands.MaxPageItems, 0; len(unread) > 0 && bytes < maxFoldBytes; {
		ids := unread[:min(limit, len(unread))]
		reply, err := Call(tx.ctx, tx.reader, commands.OpGetDocuments, &commands.GetDocumentsRequest{Collection: collection, Ids: ids})
		switch {
		case commands.Retryable(err):
			tx.must(err)
		// A bad ID fails only the events that ask for it.
		case len(ids) > 1 && (errors.Is(err, commands.BudgetExceeded) || errors.Is(err, commands.Validation)):
			limit = len(ids) / 2
			continue
		}
		for i, id := range ids {
			found := prefetched{err: err}
			if err == nil {
				found.document = reply.Documents[i]
				bytes += len(found.document.Data)
			}
			p.found[item{resource: collection, name: id}] = found
		}
		unread, limit = unread[len(ids):], min(2*limit, commands.MaxPageItems)
	}
}
