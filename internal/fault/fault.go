//go:build !faults

// Package fault marks the places where a test build can crash or mislead a node. In a release
// build, which lacks the "faults" tag, it does nothing.
package fault

import "time"

// Point names a phase of work at which a test build can kill the process.
func Point(string) {}

// Now reads the wall clock, which a test build can make jump.
func Now() time.Time { return time.Now() }

// Route gives the address to dial in order to reach a peer. A test build can put a proxy between.
func Route(addr string) string { return addr }

// Tune gives value, a threshold that a test build can lower so that rare work happens often.
func Tune[T ~int | ~int64 | ~uint64](_ string, value T) T { return value }

// Poison is called for each command that runs. A test build can make it panic, as a bug would.
func Poison(string) {}
