package wire

import (
	"time"

	"github.com/keyload/keyload/commands"
)

// WaitOf is how long a request asks the node to wait for something to hand out or to report.
func WaitOf(request commands.Request) time.Duration {
	switch r := request.(type) {
	case interface{ GetClaiming() *commands.Claiming }:
		return r.GetClaiming().GetWait().AsDuration()
	case *commands.OfferRequest:
		return r.Wait.AsDuration()
	case *commands.WaitForGroupRequest:
		return r.Wait.AsDuration()
	}
	return 0
}
