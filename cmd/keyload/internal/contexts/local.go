package contexts

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/go-json-experiment/json"
)

// Local names the context of the cluster that this user runs with keyload serve or keyload dev.
const Local = "local"

// ErrNoLocal means that no running process has published the Local context.
var ErrNoLocal = errors.New("no keyload is running here; start one with `keyload serve`, or name a cluster with --addr and --key-file")

// The publisher locks one byte of the file to own it, and another once the content is its own.
// The kernel lifts both however the process ends.
const ownedByte, validByte = 0, 1

func lockOn(offset int64) *syscall.Flock_t {
	return &syscall.Flock_t{Type: syscall.F_WRLCK, Start: offset, Len: 1}
}

// Publish makes c the Local context until withdraw is called or the process ends. The process must
// not load Local meanwhile: closing any descriptor of the file lifts its locks.
func Publish(c Context) (withdraw func(), err error) {
	dir, err := folder()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, Local), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	withdraw = func() { _ = file.Close() }
	if syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, lockOn(ownedByte)) != nil {
		withdraw()
		return nil, errors.New("another keyload serve or keyload dev was started first")
	}
	if err = errors.Join(file.Truncate(0), json.MarshalWrite(file, c)); err == nil {
		err = syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, lockOn(validByte))
	}
	if err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

func openLocal() (*os.File, error) {
	dir, err := folder()
	if err != nil {
		return nil, ErrNoLocal
	}
	file, err := os.Open(filepath.Join(dir, Local))
	if err != nil {
		return nil, ErrNoLocal
	}
	// INVARIANT(local-key-needs-live-node): A stopped node's key is not offered to whatever has
	// taken its port since.
	lock := lockOn(validByte)
	if syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, lock) != nil || lock.Type == syscall.F_UNLCK {
		_ = file.Close()
		return nil, ErrNoLocal
	}
	return file, nil
}
