package archive_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/archive/internal/bucket"
	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/internal/logentry"
)

// filled returns a folder with three bases, and an object of entries after each. Its last position is 4.
func filled(t *testing.T) string {
	dir := t.TempDir()
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	admin.publish("a")
	nextBase(cluster, admin, day)
	admin.publish("b")
	nextBase(cluster, admin, day)
	admin.publish("c")
	admin.awaitArchive()
	admin.publish("d")
	cluster.Stop(0)
	return dir
}

func TestDamage(t *testing.T) {
	t.Parallel()
	whole := filled(t)
	objects := filesIn(whole)
	last := func(kind string) string {
		return slices.Max(slices.DeleteFunc(slices.Clone(objects), func(name string) bool { return !strings.Contains(name, kind) }))
	}

	t.Run("is named", func(t *testing.T) {
		dir := copyOf(t, whole)
		for i, name := range objects {
			path := filepath.Join(dir, name)
			content := must(os.ReadFile(path))
			flipped := slices.Clone(content)
			flipped[len(flipped)/2] ^= 1
			for how, damaged := range map[string][]byte{
				"missing": nil, "cut": content[:len(content)-1], "altered": flipped, "swapped": must(os.ReadFile(filepath.Join(dir, objects[(i+1)%len(objects)]))),
			} {
				if check(t, os.Remove(path)); damaged != nil {
					check(t, os.WriteFile(path, damaged, 0o600))
				}
				reader := open(t, dir)
				mentions(t, "the verification with an object "+how, must(reader.Verify(t.Context(), ""))[0].Damage, name)
				if how == "missing" {
					mentions(t, "the listing", ranges(t, reader), name)
				}
				if how == "missing" || how == "altered" {
					if r := restore(t, reader, archive.Target{}); r.err != nil {
						mentions(t, "the restore with an object "+how, r.err, name)
					} else {
						same(t, "the position restored with "+name+" "+how, r.Position, 4)
					}
				}
				check(t, os.WriteFile(path, content, 0o600))
			}
		}
	})

	without := func(name string) *archive.Reader {
		dir := copyOf(t, whole)
		check(t, os.Remove(filepath.Join(dir, name)))
		return open(t, dir)
	}
	t.Run("leaves a way out", func(t *testing.T) {
		reader := without(last("/log/"))
		mentions(t, "the refusal", restore(t, reader, archive.Target{}).err, "which --position 3 restores")
		for _, target := range []archive.Target{{Position: new(uint64(3))}, {Salvage: true}} {
			r := restore(t, reader, target)
			same(t, "the events", r.published(), "a b c")
			mentions(t, "the warnings", r.Warnings, last("/log/"))
		}
		same(t, "without a head", restore(t, without(last("/head")), archive.Target{Salvage: true}).published(), "a b c d")
		r := restore(t, without(last("/part/")), archive.Target{})
		same(t, "from an earlier base", r.published(), "a b c d")
		mentions(t, "the warnings", r.Warnings, last("/part/"))
	})

	// These objects pass their checksums, as those of a leader with bad memory would.
	history := func() (string, *layout.History) {
		dir := copyOf(t, whole)
		return dir, must(must(layout.Store{Bucket: must(bucket.Open(dir, false))}.Dirs(t.Context()))[0].History(t.Context()))
	}
	t.Run("in an outcome is found", func(t *testing.T) {
		dir, h := history()
		var entries []logentry.Applied
		for entry, err := range h.Entries(t.Context(), h.Head.Newest.Index, func(int) {}, func(error) {}) {
			check(t, err)
			entries = append(entries, entry)
		}
		// It covers the objects that it was read from, and so is read in their place.
		var batch layout.Batch
		for _, entry := range entries {
			entry.Checksum++
			batch.Add(entry)
		}
		check(t, h.PutBatch(t.Context(), &batch))
		mentions(t, "the verification", must(open(t, dir).Verify(t.Context(), ""))[0].Damage, "has another outcome now")
		mentions(t, "the restore", restore(t, open(t, dir), archive.Target{}).err, "has another outcome now")
		same(t, "the salvage", restore(t, open(t, dir), archive.Target{Salvage: true}).published(), "a b c d")
	})
	t.Run("in a base is found", func(t *testing.T) {
		dir, h := history()
		wrong := layout.Base{ID: h.Bases[1].ID}
		check(t, h.PutParts(t.Context(), &wrong, func(w io.Writer) error {
			return h.ReadParts(t.Context(), h.Bases[0], func(int) {}, func(r io.Reader) error {
				_, err := io.Copy(w, r)
				return err
			})
		}))
		mentions(t, "the verification", must(open(t, dir).Verify(t.Context(), ""))[0].Damage, "but the entries before it lead to")
	})
}
