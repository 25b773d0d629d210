package memfault_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/internal/memfault"
)

func TestAFaultInAMappedFileIsAnError(t *testing.T) {
	empty, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer empty.Close()
	mapped, err := unix.Mmap(int(empty.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	damaged := errors.New("damaged")
	if err := memfault.Guard(damaged, func() error { return unix.Errno(mapped[0]) }); !errors.Is(err, damaged) {
		t.Fatalf("got %v", err)
	}
}
