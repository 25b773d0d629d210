// Package tuning adjusts Go's runtime for a process that is all keyload's. A program that embeds
// the server or the client keeps its own settings.
package tuning

// Apply tunes the process.
func Apply() {
	tuneHeap()
	relaxTimers()
}
