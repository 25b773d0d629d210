package snapshot_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/s2"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "store") }

func viewOf(t testing.TB, path string, applied store.AppliedState, write func(*store.Txn)) *store.View {
	s := must(store.Open(path, store.Options{}))
	if write != nil {
		tx := must(s.Begin())
		write(tx)
		tx.Keep()
		tx.Publish(applied)
	}
	v := must(s.View())
	t.Cleanup(func() {
		v.Close()
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return v
}

var applied = store.AppliedState{Index: 9, Term: 2, Time: 77, ConfigIndex: 1, Config: []byte("voters")}

func small(tx *store.Txn) {
	tx.Put([]byte("b"), nil)
	tx.Put([]byte("a"), []byte("one"))
	tx.Extend([]byte("list"), 1, tx.Append([]byte("event")))
	tx.Index(0xABCD, 1)
}

func stream(t testing.TB, write func(*store.Txn)) []byte {
	var b bytes.Buffer
	must(snapshot.Write(&b, viewOf(t, newPath(t), applied, write)))
	return b.Bytes()
}

// framed builds a stream with valid checksums, independently of the package.
func framed(version uint32, payloads ...string) []byte {
	var out, covered []byte
	add := func(b []byte) {
		covered = append(covered, b...)
		out = binary.LittleEndian.AppendUint32(append(out, b...), crc32.Checksum(covered, crc32.MakeTable(crc32.Castagnoli)))
	}
	add(binary.LittleEndian.AppendUint32([]byte("KEYLOAD\x1a"), version))
	for _, payload := range payloads {
		packed := s2.Encode(nil, []byte(payload))
		add(binary.LittleEndian.AppendUint32(nil, uint32(len(packed))))
		add(packed)
	}
	return out
}

const (
	header     = "\x09\x02\x4d\x01voters"
	smallBatch = "\x02\x01a\x03one" + "\x02\x01b\x00" + "\x01\x05event" + "\x03\x04list\x01\x01\x01" + "\x04\x00\x00\x00\x00\x00\x00\xab\xcd\x01"
)

func TestFormatIsAsDocumented(t *testing.T) {
	if got, want := stream(t, small), framed(1, header, smallBatch, ""); !bytes.Equal(got, want) {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func TestRemovalsAreAsDocumented(t *testing.T) {
	got := stream(t, func(tx *store.Txn) {
		for _, record := range []string{"a", "b", "c", "d"} {
			n := tx.AppendShortLived([]byte(record))
			tx.Extend([]byte("list"), n, n)
			tx.Index(n, n)
		}
		for _, n := range []uint64{1, 2, 4} {
			tx.Remove(n)
			tx.Unlink([]byte("list"), n, n)
		}
	})
	const operations = "\x06\x02" + "\x05\x01c" + "\x06\x01" + "\x07\x04list\x01\x02\x02\x03\x00\xfd\xff\xff\xff\xff\xff\xff\xff\xff\x01" + "\x04\x00\x00\x00\x00\x00\x00\x00\x03\x03"
	if want := framed(1, header, operations, ""); !bytes.Equal(got, want) {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func TestRoundTrip(t *testing.T) {
	v := viewOf(t, newPath(t), applied, func(tx *store.Txn) {
		for i := range uint64(10_000) {
			tx.Put(fmt.Append(nil, "key", i%100), bytes.Repeat([]byte{byte(i)}, int(i%2000)))
			tx.Extend([]byte("all"), i+1, tx.Append(fmt.Appendf(nil, "%300d", i)))
			tx.Index(i*0x9E3779B97F4A7C15, i+1)
		}
		tx.Append(make([]byte, 2<<20))
	})
	var b bytes.Buffer
	written := must(snapshot.Write(&b, v))
	path := newPath(t)
	for _, info := range []snapshot.Info{
		{AppliedState: applied, Bytes: written},
		must(snapshot.Verify(iotest.DataErrReader(bytes.NewReader(b.Bytes())), nil)),
		must(snapshot.Restore(iotest.HalfReader(bytes.NewReader(b.Bytes())), path)),
	} {
		if got, want := fmt.Sprint(info), fmt.Sprint(snapshot.Info{AppliedState: applied, Bytes: int64(b.Len())}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	restored := viewOf(t, path, applied, nil)
	if records, last := restored.Records(), must(restored.Record(10_000)); records != 10_001 || string(bytes.TrimSpace(last)) != "9999" {
		t.Errorf("%d records were restored, and number 10,000 is %q", records, last)
	}
	var again bytes.Buffer
	must(snapshot.Write(&again, restored))
	if !bytes.Equal(again.Bytes(), b.Bytes()) {
		t.Error("the restored store gives another snapshot")
	}
}

func TestRewritesOfStoredRecordsAreWritten(t *testing.T) {
	s := must(store.Open(newPath(t), store.Options{}))
	defer s.Close()
	write := func(change func(*store.Txn)) {
		tx := must(s.Begin())
		change(tx)
		tx.Keep()
		tx.Publish(applied)
	}
	write(func(tx *store.Txn) {
		for _, record := range []string{"a", "b", "c", "d"} {
			tx.Append([]byte(record))
		}
	})
	if err := s.Checkpoint(); err != nil {
		t.Fatal(err)
	}
	write(func(tx *store.Txn) { tx.Rewrite(2, []byte("B")); tx.Append([]byte("e")) })
	v := must(s.View())
	defer v.Close()
	write(func(tx *store.Txn) { tx.Rewrite(4, []byte("too late")) })
	var got bytes.Buffer
	must(snapshot.Write(&got, v))
	if want := framed(1, header, "\x01\x01a"+"\x01\x01B"+"\x01\x01c"+"\x01\x01d"+"\x01\x01e", ""); !bytes.Equal(got.Bytes(), want) {
		t.Fatalf("got  %q\nwant %q", got.Bytes(), want)
	}
}

func TestVerifyShowsTheTable(t *testing.T) {
	var seen []string
	enough := errors.New("enough")
	_, err := snapshot.Verify(bytes.NewReader(stream(t, small)), func(key, value []byte) error {
		if seen = append(seen, string(key)+"="+string(value)); len(seen) == 2 {
			return enough
		}
		return nil
	})
	if !errors.Is(err, enough) || !slices.Equal(seen, []string{"a=one", "b="}) {
		t.Fatalf("saw %q, then %v", seen, err)
	}
}

func TestDigestCoversContentOnly(t *testing.T) {
	digest := func(applied store.AppliedState, more func(*store.Txn)) [32]byte {
		return must(snapshot.Digest(viewOf(t, newPath(t), applied, func(tx *store.Txn) { small(tx); more(tx) })))
	}
	base := digest(applied, func(*store.Txn) {})
	if base != digest(store.AppliedState{}, func(tx *store.Txn) { tx.Put([]byte("c"), nil); tx.Delete([]byte("c")); tx.Index(0xABCD, 1) }) {
		t.Error("equal content has two digests")
	}
	for name, change := range map[string]func(*store.Txn){
		"value":  func(tx *store.Txn) { tx.Put([]byte("a"), []byte("two")) },
		"key":    func(tx *store.Txn) { tx.Delete([]byte("b")) },
		"record": func(tx *store.Txn) { tx.Rewrite(1, []byte("stub")) },
		"list":   func(tx *store.Txn) { tx.Extend([]byte("list"), 2, 2) },
		"ID":     func(tx *store.Txn) { tx.Index(0xABCE, 1) },
	} {
		if base == digest(applied, change) {
			t.Errorf("another %s has the same digest", name)
		}
	}
}

func TestEveryBitAndEveryCutIsNoticed(t *testing.T) {
	whole := stream(t, small)
	for bit := range 8 * len(whole) {
		damaged, want := slices.Clone(whole), snapshot.ErrDamaged
		if damaged[bit/8] ^= 1 << (bit % 8); bit < 64 {
			want = snapshot.ErrFormat
		}
		if _, err := snapshot.Verify(bytes.NewReader(damaged), nil); !errors.Is(err, want) {
			t.Fatalf("bit %d: got %v", bit, err)
		}
	}
	for size := range whole {
		if _, err := snapshot.Verify(bytes.NewReader(whole[:size]), nil); !errors.Is(err, snapshot.ErrTruncated) {
			t.Fatalf("%d bytes: got %v", size, err)
		}
	}
}

func TestRefusedRestoreLeavesNothing(t *testing.T) {
	whole := framed(1, header, smallBatch, "")
	for name, c := range map[string]struct {
		stream []byte
		want   error
	}{
		"no last frame":    {framed(1, header, smallBatch), snapshot.ErrTruncated},
		"frame left out":   {slices.Concat(framed(1, header), whole[len(framed(1, header, smallBatch)):]), snapshot.ErrDamaged},
		"trailing byte":    {slices.Concat(whole, []byte("\n")), snapshot.ErrTrailing},
		"later version":    {framed(3, header, ""), snapshot.ErrFormat},
		"text":             {[]byte("{}\n"), snapshot.ErrFormat},
		"short header":     {framed(1, "\x01", ""), snapshot.ErrDamaged},
		"unknown op":       {framed(1, header, "\x63", ""), snapshot.ErrDamaged},
		"key twice":        {framed(1, header, smallBatch, "\x02\x01b\x00", ""), snapshot.ErrDamaged},
		"list with a hole": {framed(1, header, "\x03\x04list\x01\x01\x01", "\x03\x04list\x03\x01\x01", ""), snapshot.ErrDamaged},
		"ID of no record":  {framed(1, header, smallBatch, "\x04\x01\x00\x00\x00\x00\x00\x00\x00\x02", ""), snapshot.ErrDamaged},
	} {
		path := newPath(t)
		if _, err := snapshot.Restore(bytes.NewReader(c.stream), path); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
		if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
			t.Errorf("%s: left %v", name, left)
		}
	}
}

func TestRestoreKeepsAnExistingFile(t *testing.T) {
	path := newPath(t)
	if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := snapshot.Restore(bytes.NewReader(stream(t, small)), path)
	if got := must(os.ReadFile(path)); !errors.Is(err, os.ErrExist) || string(got) != "precious" {
		t.Fatalf("got %v, and the file holds %.20q", err, got)
	}
}

func TestWriteReportsItsWritersError(t *testing.T) {
	r, w := io.Pipe()
	go func() {
		_, err := io.CopyN(io.Discard, r, 60)
		r.CloseWithError(errors.Join(err, io.ErrShortWrite))
	}()
	if _, err := snapshot.Write(w, viewOf(t, newPath(t), applied, small)); !errors.Is(err, io.ErrShortWrite) {
		t.Fatalf("got %v", err)
	}
}

func FuzzVerify(f *testing.F) {
	f.Add(framed(1, header, smallBatch, ""))
	f.Fuzz(func(t *testing.T, b []byte) {
		info, err := snapshot.Verify(bytes.NewReader(b), nil)
		typed := slices.ContainsFunc([]error{snapshot.ErrDamaged, snapshot.ErrFormat, snapshot.ErrTrailing, snapshot.ErrTruncated}, func(want error) bool {
			return errors.Is(err, want)
		})
		if !typed && (err != nil || info.Bytes != int64(len(b))) {
			t.Fatalf("got %v, %v", info, err)
		}
	})
}

// FuzzBatch gets past the checksums: what verifies must restore, and nothing else may.
func FuzzBatch(f *testing.F) {
	f.Add(smallBatch)
	f.Add("\x05\x01a\x06\x09\x07\x01l\x01\x02\x7f\x01\x01\x01")
	f.Fuzz(func(t *testing.T, batch string) {
		b := framed(1, header, batch, "")
		_, verified := snapshot.Verify(bytes.NewReader(b), nil)
		if _, restored := snapshot.Restore(bytes.NewReader(b), newPath(t)); (verified == nil) != (restored == nil) {
			t.Fatalf("Verify: %v; Restore: %v", verified, restored)
		}
	})
}

func TestTheClustersVersionIsInTheHeader(t *testing.T) {
	for version, start := range map[uint32]string{0: "KEYLOAD\x1a\x01\x00\x00\x00", 2: "KEYLOAD\x1a\x02\x00\x00\x00"} {
		var b bytes.Buffer
		must(snapshot.Write(&b, viewOf(t, newPath(t), store.AppliedState{Index: 9, Version: version}, small)))
		if !bytes.HasPrefix(b.Bytes(), []byte(start)) {
			t.Errorf("version %d starts with %q", version, b.Bytes()[:12])
		}
		path := newPath(t)
		must(snapshot.Restore(&b, path))
		s := must(store.Open(path, store.Options{}))
		if got := s.Applied().Version; s.Close() != nil || got != version {
			t.Errorf("version %d was restored as %d", version, got)
		}
	}
}
