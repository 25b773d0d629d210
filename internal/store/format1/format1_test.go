package format1

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

// The first release wrote the fixture, with blobs, long lists, merged runs and freed pages. These are
// its digests of the last two checkpoints.
var digests = map[uint64]string{
	5: "b671711afcaa342b9943534f7d087c414ced8b776bc4dce327b89d81f47bcd9f",
	6: "87e2dda6b247f82b2d1412a2798233190cabc683d9767e8c29f589f8a4a4491b",
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fixture() []byte {
	return must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("testdata/state.db.gz")))))))
}

// read returns the index of the checkpoint that it found whole, or 0 if it noticed damage.
func read(t *testing.T, file []byte) uint64 {
	t.Helper()
	hash := sha256.New()
	applied, err := export(bytes.NewReader(file), int64(len(file)), func(batch []byte) error {
		_, err := hash.Write(batch)
		return err
	}, func(float64) {})
	if errors.Is(err, store.ErrCorrupt) {
		return 0
	}
	if got := fmt.Sprintf("%x", hash.Sum(nil)); err != nil || got != digests[applied.Index] {
		t.Fatalf("checkpoint %d has the digest %s, and the error %v", applied.Index, got, err)
	}
	return applied.Index
}

func TestAMigratedStoreHasTheDigestThatItHad(t *testing.T) {
	old, path := filepath.Join(t.TempDir(), "state.db"), filepath.Join(t.TempDir(), "state")
	var shares []float64
	if err := errors.Join(os.WriteFile(old, fixture(), 0o600), store.Build(path, Source(old, func(share float64) { shares = append(shares, share) }))); err != nil {
		t.Fatal(err)
	}
	s := must(store.Open(path, store.Options{}))
	defer s.Close()
	v := must(s.View())
	defer v.Close()
	if got := fmt.Sprintf("%x", must(snapshot.Digest(v))); got != digests[6] || v.Applied().Index != 6 || len(shares) == 0 || shares[0] <= 0 {
		t.Fatalf("entry %d has the digest %s, after the progress %v", v.Applied().Index, got, shares)
	}
}

func TestADamagedMetaPageGoesBackOneCheckpoint(t *testing.T) {
	var found []uint64
	for _, at := range []int{64, pageBytes + 64} {
		file := fixture()
		file[at] ^= 1
		found = append(found, read(t, file))
	}
	if slices.Sort(found); !slices.Equal(found, []uint64{5, 6}) {
		t.Fatalf("found the checkpoints %v", found)
	}
}

func TestFlippedBitsAndCutsAreNotMigrated(t *testing.T) {
	file, random, noticed := fixture(), rand.New(rand.NewPCG(1, 2)), 0
	for i := range 3000 {
		// Most flips go to the front of a page, where its structure is.
		at, bit := random.IntN(len(file)/pageBytes)*pageBytes+random.IntN([]int{64, 256, pageBytes}[i%3]), byte(1)<<random.IntN(8)
		if file[at] ^= bit; read(t, file) == 0 {
			noticed++
		}
		file[at] ^= bit
	}
	for count := 10; count < len(file); count += pageBytes { // Each page in turn loses its last element.
		file[count]--
		read(t, file)
		file[count]++
	}
	for _, size := range []int{0, 100, pageBytes, 2 * pageBytes, len(file) / 2} {
		if read(t, file[:size]) != 0 || noticed < 300 {
			t.Errorf("%d bytes passed, and %d flips were noticed", size, noticed)
		}
	}
}

// An older branch points at blocks whose checksums still match, and a later leaf leaves blocks out.
func TestWrongPointersAreNotFollowed(t *testing.T) {
	file := fixture()
	for at := 2 * pageBytes; at < len(file); at += pageBytes {
		page := file[at:]
		for i := 0; native.Uint64(page) == uint64(at/pageBytes) && native.Uint16(page[8:]) == branchPage && i < int(native.Uint16(page[10:])); i++ {
			pointer := page[headerBytes+i*elementBytes+8:]
			right := native.Uint64(pointer)
			for wrong := range uint64(len(file) / pageBytes) {
				if native.PutUint64(pointer, wrong); read(t, file) != 0 && wrong != right {
					break // The branch itself is free.
				}
			}
			native.PutUint64(pointer, right)
		}
	}
}

func FuzzPage(f *testing.F) {
	file := fixture()
	f.Add(uint32(2*pageBytes), []byte{1})
	f.Fuzz(func(t *testing.T, at uint32, damage []byte) {
		damaged := slices.Clone(file)
		copy(damaged[int(at)%len(file):], damage)
		read(t, damaged)
	})
}
