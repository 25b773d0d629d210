package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	streamCount = 10_000
	eventType   = "OrderPlaced"
	idLength    = 32
)

// An event is a payload that names its own place, so that whatever comes back can be checked.
type event struct {
	stream   int
	revision int           // From 1. A write expects the stream to be at the one before.
	sent     time.Duration // Since the program started.
}

// The template is 256 bytes long. Its runs of zeros are filled in.
const template = `{"order":"00000000","step":"00000000","sent":"0000000000000000",` +
	`"customer":"00000000000000000000000000000000","status":"placed","currency":"EUR","total":4200,` +
	`"gift":false,"lines":[{"sku":"A-1042","quantity":2},{"sku":"B-77","quantity":1}],"note":"by noon"}`

type field struct{ from, to int }

func fieldOf(name string) field {
	from := strings.Index(template, `"`+name+`":"`) + len(name) + len(`"":"`)
	return field{from, from + strings.IndexByte(template[from:], '"')}
}

var (
	streamField, revisionField = fieldOf("order"), fieldOf("step")
	sentField, noiseField      = fieldOf("sent"), fieldOf("customer")
	started                    = time.Now()
)

func (f field) put(data []byte, n int) {
	for i := f.to - 1; n > 0; i, n = i-1, n/10 {
		data[i] = '0' + byte(n%10)
	}
}

func (f field) get(data []byte) (n int) {
	for _, digit := range data[f.from:f.to] {
		n = 10*n + int(digit-'0')
	}
	return n
}

func (e event) name() string { return "order-" + strconv.Itoa(e.stream) }

func (e event) data() []byte {
	data := []byte(template)
	streamField.put(data, e.stream)
	revisionField.put(data, e.revision)
	sentField.put(data, int(e.sent))
	noise := rand.NewPCG(uint64(e.stream), uint64(e.revision))
	putHex(data[noiseField.from:], noise.Uint64(), noise.Uint64())
	return data
}

func parseEvent(data []byte) (e event, ok bool) {
	if len(data) != len(template) {
		return e, false
	}
	return event{streamField.get(data), revisionField.get(data), time.Duration(sentField.get(data))}, true
}

func putHex(to []byte, high, low uint64) {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], high)
	binary.BigEndian.PutUint64(raw[8:], low)
	hex.Encode(to, raw[:])
}

// newID gives 128 random bits, as a UUID would. Ordered IDs would flatter every index.
func newID() string {
	var id [idLength]byte
	putHex(id[:], rand.Uint64(), rand.Uint64())
	return string(id[:])
}

// streamHeads holds each stream's last revision, as the writers know it.
type streamHeads []int

// next takes the next event of a random stream that no other caller writes to.
func (l streamHeads) next(caller, callers int) event {
	stream := caller + callers*rand.IntN((len(l)-caller+callers-1)/callers)
	l[stream]++
	return event{stream, l[stream], time.Since(started)}
}

// fill gives every stream this many more events, interleaved as they would be in life.
func (l streamHeads) fill(each int) []event {
	events := make([]event, 0, len(l)*each)
	for range each {
		for _, stream := range rand.Perm(len(l)) {
			l[stream]++
			events = append(events, event{stream: stream, revision: l[stream]})
		}
	}
	return events
}

func (l streamHeads) total() (events, streams int) {
	for _, revision := range l {
		events, streams = events+revision, streams+min(revision, 1)
	}
	return events, streams
}

// A readCheck counts what comes back, from any number of goroutines, to compare it with the streamHeads.
type readCheck struct {
	anyOrder bool // Accepts a stream's events out of order.
	exact    bool // Compares every byte, which is too slow while the clock runs.

	streams []struct{ count, sum atomic.Int64 }
	total   atomic.Int64
	fault   atomic.Pointer[error]
}

func newReadCheck(streams int) *readCheck {
	return &readCheck{streams: make([]struct{ count, sum atomic.Int64 }, streams)}
}

func (t *readCheck) see(data []byte) {
	defer t.total.Add(1)
	e, ok := parseEvent(data)
	if !ok || e.stream >= len(t.streams) || t.exact && !bytes.Equal(data, e.data()) {
		t.fail("a payload came back that was never written: %q", data)
		return
	}
	stream := &t.streams[e.stream]
	stream.sum.Add(int64(e.revision))
	if place := stream.count.Add(1); place != int64(e.revision) && !t.anyOrder {
		t.fail("%s: revision %d came in place %d", e.name(), e.revision, place)
	}
}

func (t *readCheck) fail(format string, args ...any) {
	t.fault.CompareAndSwap(nil, new(fmt.Errorf(format, args...)))
}

// matches reports whether each event that was written was seen once, and nothing else.
func (t *readCheck) matches(l streamHeads) error {
	if fault := t.fault.Load(); fault != nil {
		return *fault
	}
	for i, last := range l {
		name, count := event{stream: i}.name(), int(t.streams[i].count.Load())
		if count != last {
			return fmt.Errorf("%s: %d events were acknowledged, and %d came back", name, last, count)
		}
		if int(t.streams[i].sum.Load()) != last*(last+1)/2 {
			return fmt.Errorf("%s: one event came back in place of another", name)
		}
	}
	return nil
}
