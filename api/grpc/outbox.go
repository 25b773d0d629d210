package grpc

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

const (
	// messageBytes is where a message takes no more answers. A larger answer travels alone.
	messageBytes = 256 << 10
	// maxQueuedBytes is the size of unsent answers at which a session serves no more.
	maxQueuedBytes = 4 << 20
	// The field numbers of Answers.
	answersField, leaderField = 1, 2
)

var errEnded = errors.New("the session has ended")

// ticket stands for a call that is owed an answer.
type ticket struct {
	tag  uint64
	size int
}

// outbox keeps count of a session's open calls, and gathers their answers into messages.
type outbox struct {
	call *call
	wake chan struct{}

	mu        sync.Mutex
	changed   sync.Cond // Something was answered or sent, or the session ended.
	open      int
	openBytes int
	messages  [][]byte // Encoded Answers.
	queued    int      // Their size.
	accounted int      // What the call holds for openBytes and queued.
	lastSize  int      // Of the last message: the best guess for the next.
	finishing bool     // Once all is answered, the session ends with verdict.
	verdict   error
	ended     bool
}

func newOutbox(c *call) *outbox {
	o := &outbox{call: c, wake: make(chan struct{}, 1)}
	o.changed.L = &o.mu
	return o
}

// admit waits until the session may take another call. Unless the error is errEnded, the call is
// owed an answer: that error, if there is one.
func (o *outbox) admit(tag uint64, size int) (ticket, error) {
	if !o.call.conn.account.Await() {
		return ticket{}, errEnded
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.ended && (o.openBytes > maxOpenBytes || o.queued > maxQueuedBytes) {
		o.changed.Wait()
	}
	if o.ended {
		return ticket{}, errEnded
	}
	o.open++
	o.openBytes += size
	o.account(false)
	return ticket{tag, size}, o.verdict
}

// account tells the connection's account of changes, in steps that make it cheap.
func (o *outbox) account(exactly bool) {
	if change := o.openBytes + o.queued - o.accounted; change > callBytes || exactly && change != 0 {
		o.call.hold(change)
		o.accounted += change
	}
}

// setAside returns a ticket without a size, and leaves the counting of that to the caller.
func (o *outbox) setAside(t ticket) (_ ticket, size int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.openBytes -= t.size
	o.account(true)
	return ticket{tag: t.tag}, t.size
}

// answer never blocks.
func (o *outbox) answer(t ticket, reply []byte, err error) {
	answer := wire.Answer{Tag: t.tag, Reply: reply}
	if err != nil {
		answer.Problem = commands.AsProblem(err)
	}
	size := answer.SizeVT()
	whole := protowire.SizeTag(answersField) + protowire.SizeBytes(size)

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended {
		return
	}
	last := len(o.messages) - 1
	if last < 0 || len(o.messages[last])+whole > messageBytes {
		o.messages = append(o.messages, make([]byte, 0, max(whole, o.lastSize)))
		last++
	}
	message := protowire.AppendTag(slices.Grow(o.messages[last], whole), answersField, protowire.BytesType)
	message = protowire.AppendVarint(message, uint64(size))
	message = message[:len(message)+size]
	_, _ = answer.MarshalToSizedBufferVT(message) // It fills the end, and has no way to fail.
	o.messages[last] = message
	o.open--
	o.openBytes -= t.size
	o.queued += whole
	o.account(false)
	o.signal()
}

func (o *outbox) signal() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// awaitSpace holds up those who make large answers while the client does not take them.
func (o *outbox) awaitSpace() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.ended && o.queued > maxQueuedBytes {
		o.changed.Wait()
	}
}

// finish ends the session once every open call is answered.
func (o *outbox) finish(verdict error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.finishing {
		o.finishing, o.verdict = true, verdict
	}
	o.signal()
}

// run sends answers until the session ends.
func (o *outbox) run(ctx context.Context) error {
	defer o.end()
	for draining := o.call.service.Draining(); ; {
		select {
		case <-o.wake:
		case <-draining:
			draining = nil
			o.finish(api.Stopping())
		case <-ctx.Done():
			return ctx.Err()
		}
		messages, last := o.take()
		if err := o.send(messages); err != nil {
			return err
		} else if last {
			return o.verdict
		}
	}
}

// take returns the messages that are ready, and whether the session ends with them.
func (o *outbox) take() (messages [][]byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.open > 0 && o.queued < messageBytes {
		// The first answer of a log entry wakes this goroutine. The others are about to follow.
		o.mu.Unlock()
		runtime.Gosched()
		o.mu.Lock()
	}
	messages, o.messages = o.messages, nil
	if len(messages) > 0 {
		o.lastSize = min(len(messages[len(messages)-1]), messageBytes)
	}
	// INVARIANT(session-answers-all): A session that the node ends has answered every call it took.
	o.ended = o.finishing && o.open == 0
	return messages, o.ended
}

func (o *outbox) send(messages [][]byte) error {
	for i, message := range messages {
		size := len(message)
		if leader := o.call.service.LeaderHint(); leader != "" {
			message = protowire.AppendString(protowire.AppendTag(message, leaderField, protowire.BytesType), leader)
		}
		if err := o.call.send(message); err != nil {
			return err
		}
		messages[i] = nil
		o.mu.Lock()
		o.queued -= size
		o.account(true)
		o.changed.Broadcast()
		o.mu.Unlock()
	}
	return nil
}

func (o *outbox) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended, o.messages = true, nil
	o.changed.Broadcast()
}
