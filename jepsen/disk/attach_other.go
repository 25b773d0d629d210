//go:build !linux

package disk

// Supported reports whether Attach works on this system.
const Supported = false

// Attach does nothing here, so the process uses the real disk.
func (*Disk) Attach() error { return nil }
