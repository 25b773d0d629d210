package feeds

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/internal/watch"
)

// tail is how far an event-feeds/tail has come.
type tail struct {
	name              string
	number, refreshed uint64 // of the feed that it started on
	sent              uint64 // the revision of the last offer
	token             string // of that offer, if the end names it
}

func tailFeed(m *commands.TailRequest) kernel.ItemSource { return &tail{name: m.Feed} }

func (t *tail) Next(v *kernel.View) (commands.Message, kernel.Wait, error) {
	// INVARIANT(tail-ends-with-its-coverage): A tail does not run on into a refreshed or reopened feed.
	if f := find(v, v.Caller.Principal, t.name); t.number != 0 && (f == nil || f.Number != t.number || f.Refreshed != t.refreshed) {
		return nil, kernel.Wait{}, commands.TokenInvalidated.Errorf("feed %q was refreshed or released; tail it again if it is still open", t.name)
	}
	f, err := readable(v, "", t.name, nil)
	if err != nil {
		return nil, kernel.Wait{}, err
	}
	if t.number, t.refreshed = f.Number, f.Refreshed; !f.Offered || f.Revision == t.sent {
		return nil, kernel.Wait{Topics: []watch.Topic{f.topic()}}, nil
	}
	events, err := offeredEvents(v, f)
	if err != nil {
		return nil, kernel.Wait{}, err
	}
	offer := &commands.Offer{Revision: f.Revision, Events: events, Token: offerToken(v, f)}
	if t.sent = f.Revision; v.Follows(rule.SparseFeeds) {
		t.token = offer.Token
	}
	return offer, kernel.Wait{}, nil
}

func (t *tail) NoteSent(end *commands.End) {
	if t.token != "" {
		end.LastRevision, end.LastToken = new(t.sent), t.token
	}
}
