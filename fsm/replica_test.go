package fsm_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/snapshot"
)

// fataler is a *testing.T, a *testing.B or a *rapid.T.
type fataler interface {
	Helper()
	Name() string
	Fatalf(format string, args ...any)
}

var epoch = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)

// replica is a state machine on a real store, driven as a node would drive it. Its clock moves
// only when told to.
type replica struct {
	t        fataler
	path     string
	store    *store.Store
	machine  *fsm.Machine
	now      time.Time
	version  uint32
	lowDisk  bool
	checksum uint64 // of the last entry

	encoding  wire.Encoding
	principal string            // who calls
	keys      map[string]string // by principal
	made      int               // command IDs and keys so far
	// followers are given every entry too.
	followers []*replica
	recording *recording
}

func emptyReplica(t fataler, dir string) *replica {
	r := &replica{t: t, path: filepath.Join(dir, "state"), now: epoch, version: fsm.Version, encoding: wire.JSON, principal: "admin", keys: map[string]string{}}
	r.open()
	return r
}

func newReplica(t fataler, dir string) *replica {
	r := emptyReplica(t, dir)
	r.startRecording()
	_, err := r.apply(fsm.Found(r.identity("first")))
	r.must(err)
	return r
}

func (r *replica) identity(life string) fsm.Identity {
	r.keys["admin"] = "admin key of the " + life + " life"
	return fsm.Identity{Incarnation: life, Secret: []byte("secret of the " + life + " life"), AdminKeyHash: apikey.Hash(r.keys["admin"])}
}

func (r *replica) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatalf("%v", err)
	}
}

func (r *replica) open() {
	var err error
	r.store, err = store.Open(r.path, store.Options{})
	r.must(err)
	r.machine = fsm.New(r.store)
}

func (r *replica) close() {
	r.endRecording()
	r.must(r.store.Close())
}

// files returns the content of each of the store's files.
func (r *replica) files() map[string][]byte {
	paths, err := filepath.Glob(filepath.Join(r.path, "*"))
	r.must(err)
	files := map[string][]byte{}
	for _, path := range paths {
		files[path], err = os.ReadFile(path)
		r.must(err)
	}
	return files
}

func (r *replica) reopen() {
	r.must(r.store.Close())
	r.open()
}

// write changes the store as no command could.
func (r *replica) write(change func(*store.Txn) error) error {
	r.recording = nil
	return r.publish(change)
}

func (r *replica) publish(change func(*store.Txn) error) error {
	tx, err := r.store.Begin()
	r.must(err)
	defer tx.Abort()
	if err := change(tx); err != nil {
		return err
	}
	tx.Keep()
	tx.Publish(store.AppliedState{Index: r.store.Applied().Index + 1, Term: 1, Time: r.now.UnixNano(), Version: r.version})
	return nil
}

func (r *replica) apply(commands ...[]byte) (outcomes [][]byte, err error) {
	return r.applyEntry(logentry.Entry{Version: r.version, Commands: commands})
}

// applyEntry gives the entry the replica's time.
func (r *replica) applyEntry(entry logentry.Entry) (outcomes [][]byte, err error) {
	r.version, entry.Time = entry.Version, r.now
	err = r.publish(func(tx *store.Txn) (err error) {
		// A node lends its commands only for the call.
		lent := entry
		lent.Commands = make([][]byte, len(entry.Commands))
		for i, command := range entry.Commands {
			lent.Commands[i] = bytes.Clone(command)
			defer clear(lent.Commands[i])
		}
		if outcomes, err = r.machine.Apply(tx, lent); err == nil {
			r.checksum = tx.Checksum()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r.machine.Published()
	r.note(step{Version: entry.Version, Commands: entry.Commands, Skipped: entry.Skipped, Checksum: r.checksum, Answers: answersOf(outcomes)})
	for _, follower := range r.followers {
		follower.now, follower.recording = r.now, nil
		theirs, err := follower.applyEntry(entry)
		if r.must(err); !bytes.Equal(bytes.Join(theirs, nil), bytes.Join(outcomes, nil)) {
			r.t.Fatalf("replicas decided differently:\n%q\n%q", outcomes, theirs)
		}
	}
	return outcomes, nil
}

// read answers a read, or else loads the bodies of a receipt.
func (r *replica) read(call fsm.Call, receipt []byte) (encoded []byte, err error) {
	if receipt == nil {
		encoded, err = r.machine.Read(context.Background(), call, r.now)
	} else {
		reply := call.Op.NewReply()
		r.must(reply.UnmarshalVTUnsafe(receipt))
		encoded, err = r.machine.LoadBodies(context.Background(), call, reply, r.now)
	}
	r.noteRead(call, receipt, encoded, err)
	return encoded, err
}

// install replaces the store with a snapshot of itself.
func (r *replica) install() {
	view, err := r.store.View()
	r.must(err)
	var cut bytes.Buffer
	_, err = snapshot.Write(&cut, view)
	view.Close()
	r.must(err)
	_, err = snapshot.Restore(&cut, r.path+".new")
	r.must(err)
	r.must(r.store.Adopt(r.path + ".new"))
	r.machine.Replaced()
}

// restore starts a new life from a backup.
func (r *replica) restore(life string) {
	r.install()
	r.must(r.publish(func(tx *store.Txn) error { return fsm.Reincarnate(tx, r.now, r.identity(life)) }))
	r.note(step{Restore: life})
	r.reopen()
}

func (r *replica) digest() [32]byte {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	digest, err := snapshot.Digest(view)
	r.must(err)
	return digest
}

// runChores does what the leader would, until nothing is left, and returns how many there were.
func (r *replica) runChores() (count int) {
	for {
		chores, err := r.machine.Chores(context.Background(), r.now)
		r.must(err)
		if chores = append(chores, r.timedChores()...); len(chores) == 0 {
			return count
		}
		_, err = r.apply(chores...)
		r.must(err)
		count += len(chores)
	}
}

func (r *replica) timedChores() [][]byte {
	chores, _, err := r.machine.TimedChores(context.Background(), r.now, r.lowDisk)
	r.must(err)
	return chores
}

// prepare does what the receiving node does to a request.
func (r *replica) prepare(op *commands.Operation, request commands.Request) (fsm.Call, error) {
	if commit, ok := request.(*commands.CommitRequest); ok && commit.Meta.GetCommandId() == "" {
		if commit.Meta == nil {
			commit.Meta = &commands.Meta{}
		}
		commit.Meta.CommandId = r.makeID()
	}
	err := op.Check(request)
	if err == nil && op.Kind == commands.KindWrite && request.GetMeta().CommandId == "" {
		request.GetMeta().CommandId = r.makeID()
	}
	call := fsm.Call{Op: op, Request: request, KeyID: apikey.ID(apikey.Hash(r.keys[r.principal])), Encoding: r.encoding}
	if err == nil {
		err = fsm.Resolve(&call)
	}
	return call, err
}

func (r *replica) makeID() string {
	r.made++
	return fmt.Sprint("made-", r.made)
}

// encode returns a write as it stands in the log.
func (r *replica) encode(call fsm.Call, newKey string) []byte {
	var newKeyHash []byte
	if newKey != "" {
		newKeyHash = apikey.Hash(newKey)
	}
	return fsm.EncodeCommand(call, newKeyHash)
}

// do answers a read or a write. A key that it creates becomes that principal's.
func (r *replica) do(op *commands.Operation, request commands.Request) (commands.Message, error) {
	call, err := r.prepare(op, request)
	if err != nil {
		return nil, err
	}
	if op.Kind == commands.KindRead {
		encoded, err := r.read(call, nil)
		return r.decoded(call, op.NewReply(), encoded, err)
	}
	newKey := ""
	if create, ok := request.(*commands.CreateKeyRequest); ok && r.principal == "admin" {
		newKey = "key " + r.makeID()
		r.keys[create.Principal] = newKey
	}
	outcomes, err := r.apply(r.encode(call, newKey))
	if err != nil {
		return nil, err
	}
	var outcome statepb.Outcome
	if r.must(outcome.UnmarshalVTUnsafe(outcomes[0])); outcome.Problem != nil {
		return nil, outcome.Problem
	}
	reply := op.NewReply()
	if r.must(reply.UnmarshalVTUnsafe(outcome.Reply)); op.Dispatch {
		encoded, err := r.read(call, outcome.Reply)
		return r.decoded(call, op.NewReply(), encoded, err)
	}
	return reply, nil
}

// decoded returns what the machine encoded, if anything, as a message.
func (r *replica) decoded(call fsm.Call, reply commands.Message, encoded []byte, err error) (commands.Message, error) {
	switch {
	case encoded == nil:
		return nil, err
	case call.Encoding == wire.JSON:
		r.must(commands.DecodeJSON(encoded, reply))
	default:
		r.must(reply.UnmarshalVTUnsafe(encoded))
	}
	return reply, err
}

// call is do with the operation's own types.
func call[Q commands.Request, R commands.Message](r *replica, op commands.Op[Q, R], request Q) (R, error) {
	reply, err := r.do(op.Operation, request)
	typed, _ := reply.(R)
	return typed, err
}

func (r *replica) commit(mutations ...*commands.Mutation) ([]*commands.Result, error) {
	receipt, err := call(r, commands.OpCommit, &commands.CommitRequest{Mutations: mutations})
	return receipt.GetResults(), err
}

func (r *replica) parse(operation, body string) (*commands.Operation, commands.Request, error) {
	op := commands.ByName(operation)
	if op == nil {
		r.t.Fatalf("no operation %q", operation)
		return nil, nil, nil
	}
	request := op.NewRequest()
	return op, request, commands.DecodeJSON([]byte(body), request)
}

// send is do for a request in JSON.
func (r *replica) send(operation, body string) (commands.Message, error) {
	op, request, err := r.parse(operation, body)
	if err != nil {
		return nil, err
	}
	return r.do(op, request)
}

// encodeJSON is encode for a request in JSON.
func (r *replica) encodeJSON(operation, body string) []byte {
	op, request, err := r.parse(operation, body)
	r.must(err)
	call, err := r.prepare(op, request)
	r.must(err)
	return r.encode(call, "")
}
