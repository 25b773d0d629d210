// Package room bounds the memory that callers can make a node hold: requests on their way in,
// and replies on their way out. Each connection has an account. When the room is full, large
// holders are refused or wait, those that have stalled are evicted, and small ones go on.
package room

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Floor is what an account may hold however full the room is.
	Floor = 64 << 10

	// stalled is how long an account must have released nothing to be evicted.
	stalled    = 2 * time.Second
	sweepEvery = 50 * time.Millisecond
)

// Room is a number of bytes that accounts share.
type Room struct {
	size      int
	used      atomic.Int64
	evictions atomic.Int64

	mu       sync.Mutex
	accounts map[*Account]struct{}
	swept    time.Time
}

// New returns an empty room.
func New(size int) *Room { return &Room{size: size, accounts: map[*Account]struct{}{}} }

// Used is the sum of all accounts.
func (r *Room) Used() int { return int(r.used.Load()) }

// Evictions counts the accounts that were closed to make room.
func (r *Room) Evictions() int { return int(r.evictions.Load()) }

// Open starts an account. evict must make its owner drop what it holds, and must not block.
func (r *Room) Open(evict func()) *Account {
	a := &Account{room: r, evict: evict}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accounts[a] = struct{}{}
	return a
}

// sweep evicts stalled accounts, the largest first, until a quarter of the room is free.
func (r *Room) sweep() {
	for _, h := range r.stalledHolders() {
		if r.Used() <= r.size*3/4 {
			return
		}
		// INVARIANT(stalled-callers-make-room): Callers that stall cannot keep a node's memory from
		// those that do not.
		h.account.Close()
		h.account.evict()
		r.evictions.Add(1)
	}
}

type holder struct {
	account *Account
	held    int
}

func (r *Room) stalledHolders() (holders []holder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.swept) < sweepEvery {
		return nil
	}
	r.swept = time.Now()
	for a := range r.accounts {
		a.mu.Lock()
		if a.held > Floor && r.swept.Sub(a.moved) > stalled {
			holders = append(holders, holder{a, a.held})
		}
		a.mu.Unlock()
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.held, a.held) })
	return holders
}

// Account counts what one connection holds.
type Account struct {
	room  *Room
	evict func()

	mu     sync.Mutex
	held   int
	moved  time.Time // When it last released anything, or rose above the floor.
	closed bool
}

// Fits reports whether the account may hold n more bytes. Everything fits a nil account.
func (a *Account) Fits(n int) bool {
	if a == nil || a.room.Used()+n <= a.room.size {
		return true
	}
	a.room.sweep()
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.closed && (a.held+n <= Floor || a.room.Used()+n <= a.room.size)
}

// Await waits until the account is within its bounds, and reports false if it is closed first.
func (a *Account) Await() bool {
	for !a.Fits(0) {
		a.mu.Lock()
		closed := a.closed
		a.mu.Unlock()
		if closed {
			return false
		}
		time.Sleep(sweepEvery)
	}
	return true
}

// Add counts n more bytes, whether or not they fit.
func (a *Account) Add(n int) { a.change(n) }

// Release counts n fewer bytes.
func (a *Account) Release(n int) { a.change(-n) }

func (a *Account) change(n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	if a.held+n > Floor && (n < 0 || a.held <= Floor) {
		a.moved = time.Now()
	}
	a.held += n
	a.room.used.Add(int64(n))
}

// Close releases all that the account holds. Later changes are ignored.
func (a *Account) Close() {
	a.mu.Lock()
	a.room.used.Add(int64(-a.held))
	a.held, a.closed = 0, true
	a.mu.Unlock()

	a.room.mu.Lock()
	defer a.room.mu.Unlock()
	delete(a.room.accounts, a)
}
