package fsm

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	fractionalSeconds = regexp.MustCompile(`":"\d+\.\d+s"`)
	// The fields of version 1 that hold a duration, and those that hold a caller's own JSON.
	durationFields = []string{"lease", "backoff", "max_backoff", "retain", "oldest"}
	payloadFields  = []string{"data", "headers", "state", "value"}
)

// withFloatDurations spells the durations of a reply in JSON as version 1 does.
func withFloatDurations(reply []byte) []byte {
	if !fractionalSeconds.Match(reply) {
		return reply
	}
	var respelled []byte
	decoder, copied := jsontext.NewDecoder(bytes.NewBuffer(reply)), 0
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		within, read := decoder.StackIndex(decoder.StackDepth())
		switch {
		case within != '{' || read%2 == 0 || token.Kind() != '"':
		case slices.Contains(payloadFields, token.String()):
			_ = decoder.SkipValue()
		case slices.Contains(durationFields, token.String()):
			quoted, _ := decoder.ReadValue()
			d, _ := time.ParseDuration(string(bytes.Trim(quoted, `"`)))
			end := int(decoder.InputOffset())
			respelled = strconv.AppendFloat(append(respelled, reply[copied:end-len(quoted)+1]...), d.Seconds(), 'f', -1, 64)
			copied = end - len(`s"`)
		}
	}
	return append(respelled, reply[copied:]...)
}
