package streams

import "math"

// span is the sequences that a search has yet to pass: above low, and up to high.
type span struct {
	low, high uint64
	backward  bool
}

func (s *span) empty() bool { return s.low >= s.high }

// pass leaves out all that comes no later than a sequence.
func (s *span) pass(sequence uint64) {
	if s.backward {
		s.high = min(s.high, max(sequence, s.low+1)-1)
	} else {
		s.low = max(s.low, min(sequence, s.high))
	}
}

func (s *span) passAll() {
	if s.backward {
		s.pass(0)
	} else {
		s.pass(s.high)
	}
}

// noRank comes after every block.
const noRank = math.MaxUint64

// rank numbers the blocks of postings in the span's direction. It is its own inverse.
func (s *span) rank(block uint64) uint64 {
	if s.backward {
		return noRank - 1 - block
	}
	return block
}

// ranks returns those of the span's first and last blocks.
func (s *span) ranks() (first, last uint64) {
	a, b := s.rank((s.low+1)/blockLength), s.rank(s.high/blockLength)
	return min(a, b), max(a, b)
}

// passBefore leaves out the blocks of lower ranks.
func (s *span) passBefore(rank uint64) {
	if base := s.rank(rank) * blockLength; s.backward {
		s.pass(base + blockLength)
	} else {
		s.pass(max(base, 1) - 1)
	}
}

// bitsFrom returns those of a block's sequences that lie in the span, which must reach into the block.
func (s *span) bitsFrom(base uint64) (bits uint64) {
	if bits = math.MaxUint64; s.low >= base {
		bits &^= 2<<(s.low-base) - 1
	}
	if s.high-base < blockLength {
		bits &= 2<<(s.high-base) - 1
	}
	return bits
}
