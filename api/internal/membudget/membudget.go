// Package membudget bounds the memory that callers can make a node hold: requests on their way in,
// and replies on their way out. Each connection has an account. When the budget is used up, large
// holders are refused or wait, those that have stalled are evicted, and small ones go on.
package membudget

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Floor is what an account may hold even when the budget is used up.
	Floor = 64 << 10

	// stalled is how long an account must have released nothing to be evicted.
	stalled    = 2 * time.Second
	sweepEvery = 50 * time.Millisecond
	turnPoll   = 20 * time.Millisecond
)

// Budget is a number of bytes that accounts share.
type Budget struct {
	size      int
	used      atomic.Int64
	evictions atomic.Int64

	mu       sync.Mutex
	accounts map[*Account]struct{}
	swept    time.Time
	// first may use the last of the budget to finish its message, from firstSince on until it has stalled.
	first                *Account
	firstSince, finished time.Time
}

// New returns a budget of which nothing is used.
func New(size int) *Budget { return &Budget{size: size, accounts: map[*Account]struct{}{}} }

// Used is the sum of all accounts.
func (b *Budget) Used() int { return int(b.used.Load()) }

// Evictions counts the accounts that were closed to free memory.
func (b *Budget) Evictions() int { return int(b.evictions.Load()) }

// Open starts an account. evict must make its owner drop what it holds, and must not block.
func (b *Budget) Open(evict func()) *Account {
	a := &Account{budget: b, evict: evict}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// sweep evicts stalled accounts, the largest first, until a quarter of the budget is free.
func (b *Budget) sweep() {
	for _, h := range b.stalledHolders() {
		if b.Used() <= b.size*3/4 {
			return
		}
		// INVARIANT(stalled-callers-are-evicted): Callers that stall cannot keep a node's memory from
		// those that do not.
		h.account.Close()
		h.account.evict()
		b.evictions.Add(1)
	}
}

type holder struct {
	account *Account
	held    int
}

func (b *Budget) stalledHolders() (holders []holder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.swept) < sweepEvery {
		return nil
	}
	b.swept = time.Now()
	for a := range b.accounts {
		a.mu.Lock()
		if a.held > Floor && b.swept.Sub(a.moved) > stalled {
			holders = append(holders, holder{a, a.held})
		}
		a.mu.Unlock()
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.held, a.held) })
	return holders
}

// Account counts what one connection holds.
type Account struct {
	budget *Budget
	evict  func()

	mu     sync.Mutex
	held   int
	moved  time.Time // When it last released anything, or rose above the floor.
	closed bool
}

// Fits reports whether the account may hold n more bytes. Everything fits a nil account.
func (a *Account) Fits(n int) bool {
	if a == nil || a.budget.Used()+n <= a.budget.size {
		return true
	}
	a.budget.sweep()
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.closed && (a.held+n <= Floor || a.budget.Used()+n <= a.budget.size)
}

// MayOverdraw is Fits for bytes that cannot be refused, only put off. They may be added whenever the
// budget is not overdrawn already, and so come before all that must fit.
func (a *Account) MayOverdraw(n int) bool {
	return a.Fits(n) || a.budget.Used() <= a.budget.size
}

// AwaitOverdraft waits until the account may overdraw by n, and reports false if ctx ends first.
func (a *Account) AwaitOverdraft(ctx context.Context, n int) bool {
	for ctx.Err() == nil {
		if a.MayOverdraw(n) {
			return true
		}
		time.Sleep(sweepEvery)
	}
	return false
}

// Await waits until the account is within its bounds, and reports false if it is closed first.
func (a *Account) Await() bool {
	for !a.withinBounds() {
		if a.isClosed() {
			return false
		}
		time.Sleep(sweepEvery)
	}
	return true
}

// AwaitIntake is Await before a further piece of a message of at most so many bytes. Room for one such message
// goes to one account at a time, since halves of messages that filled the budget would wait for each other.
func (a *Account) AwaitIntake(messageBytes int) bool {
	b := a.budget
	// INVARIANT(one-message-always-finishes): Large messages that arrive together are taken in turn, not evicted.
	for b.Used() > b.size-min(messageBytes, b.size/2) {
		if a.isClosed() {
			return false
		} else if first := a.takeTurn(); a.withinBounds() && first {
			break
		}
		time.Sleep(turnPoll)
	}
	return true
}

// withinBounds leaves out the floors, which many connections can fill at any time, since what is under way must finish.
func (a *Account) withinBounds() bool {
	if a.Fits(0) {
		return true
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	_, open := b.accounts[a]
	return open && b.Used() <= b.size+Floor*len(b.accounts)
}

// takeTurn reports whether the account goes first. Waiting for others who get on is no stall of its own.
func (a *Account) takeTurn() bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.first == nil || time.Since(b.firstSince) > stalled {
		b.first, b.firstSince = a, time.Now()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if b.first != a && b.finished.After(a.moved) {
		a.moved = b.finished
	}
	return b.first == a
}

// EndTurn says that a message which needed AwaitIntake has arrived.
func (a *Account) EndTurn() {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.first == a {
		b.first, b.finished = nil, time.Now()
	}
}

func (a *Account) isClosed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.closed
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
	a.budget.used.Add(int64(n))
}

// Close releases all that the account holds. Later changes are ignored.
func (a *Account) Close() {
	a.mu.Lock()
	a.budget.used.Add(int64(-a.held))
	a.held, a.closed = 0, true
	a.mu.Unlock()

	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if delete(a.budget.accounts, a); a.budget.first == a {
		a.budget.first = nil
	}
}
