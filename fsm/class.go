package fsm

import (
	"math/bits"

	"github.com/keyload/keyload/commands"
)

// ClassOf sorts writes by what shows of their cost before they run: the operation, whether it sweeps, and
// its size within a factor of four. A class is below 1<<24, and is no part of the rules.
func ClassOf(call Call, commandBytes int) uint32 {
	size, sweeps := commandBytes>>10, uint32(0)
	switch request := call.Request.(type) {
	case *commands.CommitRequest:
		size = max(size, len(request.Mutations))
		for _, m := range request.Mutations {
			if mutationFor(m).Sweeps {
				sweeps = 1
			}
		}
	case interface{ GetClaiming() *commands.Claiming }:
		size = max(size, int(request.GetClaiming().GetMax()))
	}
	return call.Op.Number<<8 | sweeps<<7 | uint32(bits.Len(uint(size))/2)
}
