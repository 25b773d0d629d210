package grpc

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
)

const (
	// messageBytes is where a message takes no more answers. A larger answer travels alone.
	messageBytes = 256 << 10
	// maxQueuedBytes is the size of unsent answers at which a session serves no more.
	maxQueuedBytes = 4 << 20
)

var errEnded = errors.New("the session has ended")

// openCall is a call that is owed an answer.
type openCall struct {
	tag   uint64
	size  int
	ahead int // How many were open before it.
}

// replyBatcher keeps count of a session's open calls, and gathers their answers into messages.
type replyBatcher struct {
	call *call
	wake watch.Signal

	mu        sync.Mutex
	changed   sync.Cond // Something was answered or sent, or the session ended.
	open      int
	openBytes int
	messages  [][]byte     // Encoded Answers.
	queued    int          // Their size.
	accounted int          // What the call holds for openBytes and queued.
	lastSize  int          // Of the last message: the best guess for the next.
	single    wire.Answers // Memory for the answer that is being encoded.
	finishing bool         // Once all is answered, the session ends with endErr.
	endErr    error
	ended     bool
}

func newReplyBatcher(c *call) *replyBatcher {
	b := &replyBatcher{call: c, wake: watch.NewSignal()}
	b.single.Answers = []*wire.Answer{{}}
	b.changed.L = &b.mu
	return b
}

// admit waits until the session may take another call. Unless the error is errEnded, the call is
// owed an answer: that error, if there is one.
func (b *replyBatcher) admit(tag uint64, size int) (openCall, error) {
	if !b.call.conn.account.Await() {
		return openCall{}, errEnded
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.ended && (b.openBytes > maxOpenBytes || b.queued > maxQueuedBytes) {
		b.changed.Wait()
	}
	if b.ended {
		return openCall{}, errEnded
	}
	b.open++
	b.openBytes += size
	b.account(false)
	return openCall{tag, size, b.open - 1}, b.endErr
}

// account tells the connection's account of changes, in steps that make it cheap.
func (b *replyBatcher) account(exactly bool) {
	if change := b.openBytes + b.queued - b.accounted; change > callBytes || exactly && change != 0 {
		b.call.hold(change)
		b.accounted += change
	}
}

// setAside returns the call without a size, and leaves the counting of that to the caller.
func (b *replyBatcher) setAside(t openCall) (_ openCall, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.openBytes -= t.size
	b.account(true)
	return openCall{tag: t.tag}, t.size
}

// answer never blocks.
func (b *replyBatcher) answer(t openCall, reply []byte, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return
	}
	// Encoded messages merge when joined, so a message grows by one with a single answer.
	answer := b.single.Answers[0]
	answer.Tag, answer.Reply, answer.Problem = t.tag, reply, commands.AsProblem(err)
	defer answer.Reset()
	size, last := b.single.SizeVT(), len(b.messages)-1
	if last < 0 || len(b.messages[last])+size > messageBytes {
		b.messages = append(b.messages, make([]byte, 0, max(size, b.lastSize)))
		last++
	}
	if m := b.messages[last]; cap(m)-len(m) < size { // A large slice would grow by only a quarter.
		b.messages[last] = slices.Grow(m, max(size, min(len(m), messageBytes-len(m))))
	}
	b.messages[last] = wire.AppendMessage(b.messages[last], &b.single)
	b.open--
	b.openBytes -= t.size
	b.queued += size
	b.account(false)
	b.wake.Notify()
}

// awaitSpace holds up those who make large answers while the client does not take them.
func (b *replyBatcher) awaitSpace() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.ended && b.queued > maxQueuedBytes {
		b.changed.Wait()
	}
}

// finish ends the session once every open call is answered.
func (b *replyBatcher) finish(endErr error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.finishing {
		b.finishing, b.endErr = true, endErr
	}
	b.wake.Notify()
}

// run sends answers until the session ends.
func (b *replyBatcher) run(ctx context.Context) error {
	defer b.end()
	for draining := b.call.service.Draining(); ; {
		select {
		case <-b.wake:
		case <-draining:
			draining = nil
			b.finish(api.Stopping())
		case <-ctx.Done():
			return ctx.Err()
		}
		messages, last := b.take()
		if err := b.send(messages); err != nil {
			return err
		} else if last {
			return b.endErr
		}
	}
}

// take returns the messages that are ready, and whether the session ends with them.
func (b *replyBatcher) take() (messages [][]byte, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open > 0 && b.queued < messageBytes {
		// The first answer of a log entry wakes this goroutine. The others are about to follow.
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
	messages, b.messages = b.messages, nil
	if len(messages) > 0 {
		b.lastSize = min(len(messages[len(messages)-1]), messageBytes)
	}
	// INVARIANT(session-answers-all): A session that the node ends has answered every call it took.
	b.ended = b.finishing && b.open == 0
	return messages, b.ended
}

func (b *replyBatcher) send(messages [][]byte) error {
	for i, message := range messages {
		size := len(message)
		if leader := b.call.service.LeaderHint(); leader != "" {
			message = wire.AppendMessage(message, &wire.Answers{Leader: leader})
		}
		if err := b.call.send(message); err != nil {
			return err
		}
		messages[i] = nil
		b.mu.Lock()
		b.queued -= size
		b.account(true)
		b.changed.Broadcast()
		b.mu.Unlock()
	}
	return nil
}

func (b *replyBatcher) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended, b.messages = true, nil
	b.changed.Broadcast()
}
