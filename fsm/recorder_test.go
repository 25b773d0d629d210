package fsm_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/wire"
)

var record = flag.Bool("record", false, "write all that this package's tests do to a replica as the recorded log of the newest version")

// A recording is the life of one replica, with what it answered.
type recording struct {
	Test   string
	Steps  []step
	Digest [32]byte // At the end.
}

// A step is an entry, a read or a restore.
type step struct {
	Time time.Time

	Version  uint32
	Commands [][]byte
	Skipped  []int
	Checksum uint64 // Of its writes, which replicas of different releases compare.

	// With a receipt, the read loads that receipt's bodies.
	Operation        uint32
	Request, Receipt []byte
	KeyID            string

	Restore string // The name of the new life.

	Answers []answer
}

type answer struct {
	Sum          uint64
	Code, Detail string
}

func answerOf(encoded []byte, refusal *commands.Problem) answer {
	sum := sha256.Sum256(encoded)
	return answer{binary.BigEndian.Uint64(sum[:]), refusal.GetCode(), refusal.GetDetail()}
}

func answersOf(outcomes [][]byte) (answers []answer) {
	for _, outcome := range outcomes {
		_, refusal, _ := fsm.DecodeOutcome(outcome)
		answers = append(answers, answerOf(outcome, refusal))
	}
	return answers
}

// recordings are those of the replicas that have been closed.
var recordings []*recording

func (r *replica) startRecording() {
	if *record {
		r.recording = &recording{Test: r.t.Name()}
	}
}

func (r *replica) note(s step) {
	if r.recording != nil {
		s.Time = r.now
		r.recording.Steps = append(r.recording.Steps, s)
	}
}

func (r *replica) noteRead(call fsm.Call, receipt, reply []byte, err error) {
	if r.recording != nil && call.Encoding == wire.JSON {
		r.note(step{Operation: call.Op.Number, Request: wire.AppendMessage(nil, call.Request), Receipt: receipt, KeyID: call.KeyID,
			Answers: []answer{answerOf(reply, commands.AsProblem(err))}})
	}
}

func (r *replica) endRecording() {
	if r.recording != nil {
		r.recording.Digest = r.digest()
		recordings, r.recording = append(recordings, r.recording), nil
	}
}

func logPath(version uint32) string { return fmt.Sprintf("testdata/logs/version-%d.gob.zst", version) }

func saveRecordings() error {
	file, err := os.Create(logPath(fsm.Version))
	if err != nil {
		return err
	}
	packer, err := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return err
	}
	encoder := gob.NewEncoder(packer)
	for _, r := range recordings {
		err = errors.Join(err, encoder.Encode(r))
	}
	return errors.Join(err, packer.Close(), file.Close())
}
