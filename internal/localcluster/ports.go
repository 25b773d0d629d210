package localcluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the range that kernels hand out by themselves, so that no outgoing
// connection takes a node's port while the node is down.
const firstPort, portCount = 12000, 18000

// A portSet keeps TCP ports from other clusters, in any process, by holding the UDP ports of the
// same numbers.
type portSet struct {
	mu   sync.Mutex
	held []net.PacketConn
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// checkFree keeps whatever listens on a port from being taken for a node.
func checkFree(port int) error {
	probe, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	return probe.Close()
}

func (s *portSet) reserve() (port int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range 100 {
		port = firstPort + rand.IntN(portCount)
		var hold net.PacketConn
		if hold, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		s.held = append(s.held, hold)
		if err = checkFree(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port on loopback: %w", err)
}

func (s *portSet) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, hold := range s.held {
		_ = hold.Close()
	}
	s.held = nil
}
