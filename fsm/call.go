package fsm

import "github.com/keyload/keyload/fsm/internal/kernel"

type (
	// Call is a request that has passed its operation's Check, with who sent it and how.
	Call = kernel.Call
	// Caller is whom a key belongs to.
	Caller = kernel.KeyOwner
	// Permission is a set of permissions.
	Permission = kernel.Permission
	// Wait says when it is worth looking again.
	Wait = kernel.Wait
)

// The permissions on the cluster.
const (
	MayBackUp  = kernel.MayBackUp
	MayMonitor = kernel.MayMonitor
)

// AnyChange is signalled after every entry.
const AnyChange = kernel.AnyChange
