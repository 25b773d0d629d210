//go:build !linux

package tuning

func relaxTimers() {}
