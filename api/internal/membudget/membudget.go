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
)

// Budget is a number of bytes that accounts share.
type Budget struct {
	size      int
	used      atomic.Int64
	evictions atomic.Int64

	mu       sync.Mutex
	accounts map[*Account]struct{}
	swept    time.Time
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
	delete(a.budget.accounts, a)
}
