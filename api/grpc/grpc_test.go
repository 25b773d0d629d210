package grpc

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/net/http2"

	"github.com/keyload/keyload/commands"
)

// The rest of this package is tested through a node, in package server.

func FuzzFrameScanner(f *testing.F) {
	f.Add([]byte{0, 1, 9, 200, 0, 0, 33}, uint8(1))
	f.Add([]byte{255, 254, 253, 8}, uint8(200))
	f.Fuzz(func(t *testing.T, sizes []byte, step uint8) {
		wire, want := bytes.NewBufferString(http2.ClientPreface), 0
		framer := http2.NewFramer(wire, nil)
		for _, size := range sizes {
			kind, payload := http2.FrameType(size%3), make([]byte, 3*int(size))
			if err := framer.WriteRawFrame(kind, 0, 1, payload); err != nil {
				t.Fatal(err)
			}
			if kind == http2.FrameData {
				want += len(payload)
			}
		}
		scanner, got := frameScanner{skip: len(http2.ClientPreface)}, 0
		for piece := range slices.Chunk(wire.Bytes(), int(step)+1) {
			got += scanner.data(piece)
		}
		if got != want {
			t.Errorf("got %d bytes of data, want %d", got, want)
		}
		scanner.data(sizes) // Any bytes at all are safe to scan.
	})
}

func TestEveryCodeHasAStatus(t *testing.T) {
	for _, code := range commands.Codes() {
		if _, ok := statusCodes[code]; !ok {
			t.Errorf("add %s to statusCodes", code)
		}
	}
}
