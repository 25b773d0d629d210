package store

import "sync"

const loanBytes = 512 << 10

// loan is memory for the first records that a view reads. Close takes it back, for the next view.
type loan struct {
	buf  [loanBytes]byte
	used int
}

var loans = sync.Pool{New: func() any { return new(loan) }}

// allocate returns memory that lasts as long as the reader. Beyond its loan, the reader keeps none of it alive.
func (r *reader) allocate(size int) []byte {
	if r.loan == nil && r.borrows && size <= loanBytes {
		r.loan = loans.Get().(*loan)
	}
	if r.loan == nil || r.loan.used+size > loanBytes {
		return make([]byte, size)
	}
	r.loan.used += size
	return r.loan.buf[r.loan.used-size : r.loan.used : r.loan.used]
}

func (r *reader) repay() {
	if r.loan == nil {
		return
	}
	clear(r.loan.buf[:r.loan.used]) // So that a use after Close fails at once, and in every test.
	r.loan.used = 0
	loans.Put(r.loan)
}
