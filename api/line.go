package api

import (
	"container/list"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/keyload/keyload/commands"
)

// source is a queue or a group.
type source struct {
	op                                *commands.Operation
	tenant, database, partition, name string
}

// lines keeps the idle receivers of each source in a line, of which only the front watches. Each
// one that gets work calls up two more, so a burst reaches a thousand in ten round trips, and the
// proposals that come too late are never more than those that got something.
type lines struct {
	mu       sync.Mutex
	bySource map[source]*line
}

type line struct {
	source   source
	watching int
	parked   list.List // Of *place. While any are parked, at least one watches.
}

// place is one receiver's. It either watches or is parked.
type place struct {
	lines  *lines
	line   *line
	parked *list.Element
	called chan struct{}
}

// join returns a place that watches.
func (ls *lines) join(from source) *place {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.bySource[from]
	if l == nil {
		// The names point into a request, which the line may outlive.
		l = &line{source: source{from.op, strings.Clone(from.tenant), strings.Clone(from.database), strings.Clone(from.partition), strings.Clone(from.name)}}
		if ls.bySource == nil {
			ls.bySource = map[source]*line{}
		}
		ls.bySource[l.source] = l
	}
	l.watching++
	return &place{lines: ls, line: l, called: make(chan struct{}, 1)}
}

// standBack waits to be called up, unless no other place watches.
func (p *place) standBack(ctx context.Context, deadline time.Time) {
	p.lines.mu.Lock()
	// INVARIANT(one-receiver-watches): A message wakes a few of the idle receivers, however many wait.
	park := p.parked == nil && p.line.watching > 1
	if park {
		p.line.watching--
		p.parked = p.line.parked.PushBack(p)
	}
	p.lines.mu.Unlock()
	if !park {
		return
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-p.called:
	case <-timer.C:
	case <-ctx.Done():
	}
}

func (p *place) leave(served bool) {
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	l := p.line
	if p.parked != nil {
		l.parked.Remove(p.parked)
	} else {
		l.watching--
	}
	if served {
		l.callUp()
		l.callUp()
	}
	if l.watching == 0 {
		l.callUp()
	}
	if l.watching == 0 {
		delete(p.lines.bySource, l.source)
	}
}

func (l *line) callUp() {
	if front := l.parked.Front(); front != nil {
		p := l.parked.Remove(front).(*place)
		p.parked = nil
		l.watching++
		p.called <- struct{}{}
	}
}
