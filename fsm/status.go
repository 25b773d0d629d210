package fsm

import (
	"context"
	"time"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

// Status is where the state stands. Its Incarnation is empty until the cluster is founded.
type Status struct {
	Incarnation string
	Position    uint64
	Paused      bool
}

// Status reads this node's state.
func (m *Machine) Status() (status Status, err error) {
	err = m.inspect(context.Background(), time.Time{}, func(v *kernel.View) error {
		status = Status{Incarnation: v.Incarnation(), Position: v.Position, Paused: v.Cluster.Paused}
		return nil
	})
	return status, err
}
