// Package statepb holds the messages that the state machine keeps in its store. They are the stored
// format: a field's number and meaning never change.
package statepb
