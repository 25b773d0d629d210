package streams

import (
	"cmp"
	"errors"
	"math"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// noteErase has a restore repeat an erase of the revisions above low, up to high.
func noteErase(tx *kernel.Txn, s *Stream, m *commands.Erase, low, high uint64) {
	switch {
	case !tx.IsLater():
		return
	case s.Head.Revision == 0 && m.Log.Generation == nil: // It can only mean what a delete has taken.
		m.From, m.Through = new(low+1), cmp.Or(m.Through, new(uint64(math.MaxUint64)))
	case low >= high:
		return
	default:
		// INVARIANT(repeated-erase-spares-others): An erase is repeated on the generation and revisions that it met.
		m.Log.Generation, m.From, m.Through = new(s.Head.Generation), new(low+1), new(high)
	}
	kernel.Repeat(tx, kernel.Erasures, m, repeatErase)
}

// repeatErase works in parts, since what the erase found purged may be far more than one command can rewrite.
func repeatErase(tx *kernel.Txn, m *commands.Erase) kernel.Repeated {
	whole := m.Through
	defer func() { m.Through = whole }()
	for count := uint64(commands.MaxWork); ; count /= 2 {
		source := tx.Source(m.Log.Set, m.Log.Topic)
		s := Load(&tx.View, source, m.Log.Stream)
		last := min(*whole, s.Head.Revision)
		if m.Log.Generation != nil && *m.Log.Generation != s.Head.Generation || *m.From > last {
			return kernel.Needless
		}
		m.Through = new(min(last, max(*m.From-1, s.Head.Purged)+count))
		if _, err := erase(tx, source, m); errors.Is(err, commands.BudgetExceeded) && count > 1 && tx.Err == nil {
			tx.Drop()
			tx.RenewBudget()
			continue
		} else if tx.Fail(err); *m.Through == last {
			return kernel.Wholly
		}
		m.From = new(*m.Through + 1)
		return kernel.Partly
	}
}
