package archive_test

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/fakes3"
	"github.com/keyload/keyload/server"
)

const day = 24 * time.Hour

func TestEachPositionIsRestoredAcrossAFailover(t *testing.T) {
	t.Parallel()
	acrossAFailover(t, startS3(t).URL("prod"))
}

func acrossAFailover(t *testing.T, url string) {
	cluster, admin := startCluster(t, 3, archive.Config{URL: url})
	c := cluster.Client()
	var mu sync.Mutex
	byPosition := map[uint64]string{}
	// Commits that are sent together share entries.
	burst := func(name string) {
		var writers sync.WaitGroup
		for i := range 40 {
			writers.Go(func() {
				data := fmt.Sprint(name, i)
				receipt, err := client.Call(t.Context(), c, commands.OpCommit, &commands.CommitRequest{Meta: &commands.Meta{CommandId: data}, Mutations: []*commands.Mutation{
					{Publish: &commands.Publish{Topic: "t", Events: []*commands.NewEvent{{Type: "T", Data: []byte(asJSON(data))}}}},
				}})
				mu.Lock()
				defer mu.Unlock()
				if byPosition[receipt.GetStamp().GetPosition()] = data; err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
	}
	burst("a")
	admin.ok("cluster/transfer", "")
	burst("b")
	nextBase(cluster, admin, day)
	burst("c")
	digest := admin.ok("cluster/verify", "").Get("replicas.0.digest").Str
	admin.awaitArchive()

	reader := open(t, url)
	same(t, "what can be restored", ranges(t, reader), "0-120")
	found := verifyWhole(t, reader)[0]
	same(t, "the verification", fmt.Sprint(found.ComparedBases, found.End.Position, found.Gaps, found.Digest), fmt.Sprint(1, 120, []int{}, digest))
	for _, position := range []uint64{0, 20, 21, 60, 80, 100, 120} {
		var want []string
		for _, p := range slices.Sorted(maps.Keys(byPosition))[:position] {
			want = append(want, byPosition[p])
		}
		r := restore(t, reader, archive.Target{Position: &position, Exact: true})
		same(t, fmt.Sprint("the events at position ", position), r.published(), strings.Join(want, " "))
	}
}

func TestTimesAreRestoredAndAStopLosesNothing(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "made", "on", "first", "use")
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	admin.publish("a")
	b, c := admin.publish("b"), admin.publish("c")
	afterwards := cluster.Now()
	cluster.Stop(0)

	reader := open(t, "file://"+dir)
	for when, want := range map[time.Time]string{{}: "a b c", b.Time: "a b", c.Time.Add(-time.Microsecond): "a b", afterwards: "a b c"} {
		same(t, fmt.Sprint("the events at ", when), restore(t, reader, archive.Target{Time: when}).published(), want)
	}
	mentions(t, "too early", restore(t, reader, archive.Target{Time: b.Time.Add(-time.Hour)}).err, "the earliest point of incarnation")
	mentions(t, "too late", restore(t, reader, archive.Target{Time: b.Time.Add(time.Hour)}).err, "the archive ends at position 3")
	mentions(t, "too far", restore(t, reader, archive.Target{Position: new(uint64(4))}).err, "the archive ends at position 3")
	mentions(t, "no archive", restore(t, open(t, t.TempDir()), archive.Target{}).err, "there is no archive here")
}

func TestAFailingStoreHoldsUpNoWriteAndLosesNothing(t *testing.T) {
	t.Parallel()
	s3 := startS3(t)
	cluster, admin := startCluster(t, 3, archive.Config{URL: s3.URL("")})
	admin.publish("a")
	admin.awaitArchive()
	// All but the head gets through.
	s3.SetFor(fakes3.Denies, "PUT /archive/"+admin.status().Get("incarnation").Str+"/head")
	admin.publish("b")
	for _, node := range cluster.Nodes {
		eventually(t, "each node shows the failure", func() bool {
			return strings.Contains(adminOf(t, node).status().Get("archive.error").Str, "check the bucket")
		})
	}
	same(t, "the archived position", admin.status().Get("archive.position").Int(), 1)
	metrics := admin.send(http.MethodGet, "/metrics", "")
	mentions(t, "the metrics", metrics, "keyload_archive_failing 1\n")
	mentions(t, "the metrics", metrics, "keyload_archive_position 1\n")
	same(t, "there is a lag", must(time.ParseDuration(admin.status().Get("archive.lag").Str)) > 0, true)

	for _, fault := range []fakes3.Fault{fakes3.Hangs, fakes3.LosesReply, fakes3.Busy} {
		s3.Set(fault)
		admin.publish("c")
		admin.ok("cluster/transfer", "")
	}
	s3.Set(fakes3.None)
	same(t, "a gap", admin.awaitArchive().Get("archive.last_gap").Exists(), false)
	reader := open(t, s3.URL(""))
	same(t, "what can be restored", ranges(t, reader), "0-5")
	s3.Set(fakes3.CutsBodies)
	same(t, "the events", restore(t, reader, archive.Target{}).published(), "a b c c c")
}

func TestAGapIsClosedByABaseAndNeverHidden(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "mount")
	_, admin := startCluster(t, 1, archive.Config{URL: dir})
	a, _ := admin.publish("a"), admin.publish("b")
	admin.awaitArchive()
	check(t, os.Rename(dir, dir+".away"))
	c, _ := admin.publish("c"), admin.publish("d")
	eventually(t, "the failure shows", func() bool { return admin.status().Get("archive.error").Str != "" })
	admin.ok("cluster/compact", "") // It empties the log.
	check(t, os.Rename(dir+".away", dir))
	same(t, "the status shows a gap", admin.awaitArchive().Get("archive.last_gap").Exists(), true)
	admin.publish("e")
	admin.awaitArchive()

	reader := open(t, dir)
	same(t, "what can be restored", ranges(t, reader), "0-2 4-5")
	mentions(t, "the gaps", verifyWhole(t, reader)[0].Gaps, "between position 2 (")
	same(t, "the latest", restore(t, reader, archive.Target{}).published(), "a b c d e")
	for _, inside := range []archive.Target{at(c), {Time: c.Time}} {
		mentions(t, "a point in the gap", restore(t, reader, inside).err, "--position 2 restores the last point before it")
	}
	before := restore(t, reader, at(a))
	same(t, "before the gap", before.published(), "a")
	mentions(t, "the warnings", before.Warnings, "that were made in the archive's gap between position 2")
}

func TestAnEmptiedArchiveIsFilledAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, admin := startCluster(t, 1, archive.Config{URL: dir})
	own := filepath.Join(dir, admin.status().Get("incarnation").Str)
	check(t, os.Rename(own, filepath.Join(t.TempDir(), "gone")))
	admin.publish("a")
	eventually(t, "the status shows a gap, and a new base", func() bool {
		status := admin.awaitArchive().Get("archive")
		return status.Get("last_gap").Exists() && !status.Get("last_base").Time().Before(status.Get("last_gap").Time())
	})
	same(t, "the latest", restore(t, open(t, dir), archive.Target{}).published(), "a")
}

func TestOldHistoryExpiresButNeverTheLastPoint(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	reader, own := open(t, dir), filepath.Join(dir, admin.status().Get("incarnation").Str)
	// This upload was begun after the first base, and so goes in the upkeep after the second.
	killed := must(filepath.Glob(own + "/part/*"))[0]
	killed = killed[:len(killed)-len("zzzzzzzz-00000000")] + "zzzzzzzz-00000000"
	check(t, os.WriteFile(killed, nil, 0o600))
	secret := rand.Text()
	admin.publish(secret)
	nextBase(cluster, admin, 5*day) // Its state is that of day 0.
	eventually(t, "the killed upload is gone", func() bool { return len(must(filepath.Glob(killed))) == 0 })
	same(t, "what can be restored within the week", ranges(t, reader), "0-1")
	admin.commit(`{"erase":{"topic":"t"}}`)
	nextBase(cluster, admin, 5*day) // Day 5.
	eventually(t, "only the first base has expired", func() bool { return ranges(t, reader) == "1-2" })
	same(t, "the moment of the cutoff", restore(t, reader, archive.Target{Time: cluster.Now().Add(-7 * day), Exact: true}).published(), secret)

	cluster.Advance(365 * day)
	eventually(t, "the erased event has expired", func() bool { return len(filesIn(own)) == 3 })
	same(t, "what can be restored", ranges(t, reader), "2-2")
	same(t, "the archive holds what was erased", holds(dir, secret), false)
	verifyWhole(t, reader)
	check(t, restore(t, reader, archive.Target{}).err)
}

func TestALostObjectIsMadeUpForBeforeAnythingExpires(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	admin.publish("a")
	nextBase(cluster, admin, day)
	parts := must(filepath.Glob(dir + "/*/part/*"))
	check(t, os.Remove(parts[1]))
	cluster.Advance(30 * day)
	eventually(t, "the loss shows", func() bool { return admin.status().Get("archive.last_gap").Exists() })
	eventually(t, "there is a new base", func() bool {
		return slices.ContainsFunc(must(filepath.Glob(dir+"/*/part/*")), func(p string) bool { return p != parts[0] })
	})
	cluster.Stop(0)
	same(t, "the latest", restore(t, open(t, dir), archive.Target{}).published(), "a")
}

func TestAnEncryptedArchiveNeedsItsIdentity(t *testing.T) {
	t.Parallel()
	dir, keys, secret := t.TempDir(), t.TempDir(), rand.Text()
	var recipients []string
	for _, name := range []string{"first", "second", "stranger"} {
		identity := must(age.GenerateX25519Identity())
		check(t, os.WriteFile(filepath.Join(keys, name), []byte(identity.String()), 0o600))
		recipients = append(recipients, identity.Recipient().String())
	}
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir, Recipients: recipients[:2]})
	admin.publish(secret)
	nextBase(cluster, admin, day)
	cluster.Stop(0)

	same(t, "the archive is legible", holds(dir, secret), false)
	same(t, "what can be restored", ranges(t, open(t, dir)), "0-1")
	mentions(t, "without an identity", restore(t, open(t, dir), archive.Target{}).err, "the archive is encrypted")
	mentions(t, "with another", restore(t, open(t, dir, keys+"/stranger"), archive.Target{}).err, "is encrypted to another recipient")
	verifyWhole(t, open(t, dir, keys+"/first"))
	same(t, "the events", restore(t, open(t, dir, keys+"/second"), archive.Target{}).published(), secret)
}

func TestBadSettingsStopANodeBeforeItStarts(t *testing.T) {
	t.Parallel()
	data, secretKey := filepath.Join(t.TempDir(), "data"), must(age.GenerateX25519Identity()).String()
	for want, config := range map[string]archive.Config{
		"add --archive URL":         {Keep: day},
		"a second or more":          {URL: t.TempDir(), Keep: -day},
		"takes public keys":         {URL: t.TempDir(), Recipients: []string{secretKey}},
		"lost with the data folder": {URL: data + "/archive"},
		"cannot be at this ftp://":  {URL: "ftp://127.0.0.1/archive"},
	} {
		const anyPort = "127.0.0.1:0"
		_, err := server.Start(server.Config{Data: data, GRPC: anyPort, HTTP: anyPort, Raft: anyPort, Archive: config})
		mentions(t, "the refusal", err, want)
		same(t, "it repeats a secret key", strings.Contains(fmt.Sprint(err), secretKey), false)
	}
	same(t, "the files made", len(filesIn(data)), 0)
}
