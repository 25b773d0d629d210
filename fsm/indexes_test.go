package fsm_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
)

// fill puts documents into a partition, with IDs of one length.
func (r *replica) fill(partition string, count int, data func(i int) string) {
	for i := 0; i < count; {
		request := &commands.CommitRequest{Meta: &commands.Meta{Partition: partition}}
		for ; i < count && len(request.Mutations) < commands.MaxMutations; i++ {
			request.Mutations = append(request.Mutations, putDocument(fmt.Sprintf("%05d", i), data(i)))
		}
		_, err := call(r, commands.OpCommit, request)
		r.must(err)
	}
}

func numbered(i int) string { return fmt.Sprintf(`{"n":%d}`, i) }

func (r *replica) builds() string {
	found := r.mustSend("resources/get", `{"kind":"collection","name":"c"}`).(*commands.FoundResource)
	var shown []string
	for _, b := range found.Resource.Builds {
		shown = append(shown, fmt.Sprint(b.Index+b.Unique, " ", b.GetDone(), "/", b.GetTotal(), " ", b.Blocked.GetCode(), b.Blocked.GetDocuments(), b.Blocked.GetPartition()))
	}
	return strings.Join(shown, ", ")
}

func (r *replica) stepBuild() {
	_, err := r.apply(r.timedChores()...)
	r.must(err)
}

func (r *replica) count(fields string) uint64 {
	r.t.Helper()
	return r.mustSend("documents/count", `{"collection":"c","index":"i"`+fields+`}`).(*commands.DocumentCount).Count
}

func (r *replica) wantRefusal(want error, operation, body string) {
	r.t.Helper()
	if _, err := r.send(operation, body); !errors.Is(err, want) {
		r.t.Fatalf("%s %.200s: got %v, want %v", operation, body, err, want)
	}
}

func (r *replica) wantBuilds(want string) {
	r.t.Helper()
	if got := r.builds(); got != want {
		r.t.Fatalf("the builds are %q, want %q", got, want)
	}
}

const (
	addIndex    = `{"kind":"collection","name":"c","add_indexes":[{"name":"i","fields":["/n"]}]}`
	queryIndex  = `{"collection":"c","index":"i"}`
	addUnique   = `{"kind":"collection","name":"c","unique":["/n"]}`
	checkedOnce = `{"mutations":[{"check":{"collection":"c","range":{"index":"i","count":1}}}]}`
)

func TestABuildGoesInStepsBesideWrites(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.fill("default", 3000, numbered)
	r.fill("p", 700, numbered)
	r.now = r.now.Add(time.Second)
	r.mustSend("resources/put", addIndex)
	r.wantBuilds("i 249/3700 []")
	r.wantRefusal(commands.IndexNotReady, "documents/query", queryIndex)
	r.wantRefusal(commands.IndexNotReady, "commit", checkedOnce)

	// Behind the build and ahead of it, and in a partition that is younger.
	r.mustCommit(putDocument("00001", numbered(-1)), deleteDocument("00002"), putDocument("00900", numbered(-2)), putDocument("00901", numbered(901)),
		deleteDocument("00902"), putDocument("z", numbered(-3)))
	r.fill("young", 600, numbered)
	if r.lowDisk = true; len(r.timedChores()) > 0 {
		t.Error("the build fills a low disk")
	}
	r.lowDisk = false
	r.stepBuild()
	r.install()
	r.reopen()
	r.wantBuilds("i 499/3700 []")
	for range 3 { // A count scans its first and last blocks, so a wrong total shows only in one between.
		r.stepBuild()
	}
	r.mustCommit(deleteDocument("02900"))
	r.runChores()
	r.wantBuilds("")
	got := []uint64{r.count(""), r.count(`,"before":0`), r.count(`,"from":900,"before":903`), r.count(`,"partition":"p"`), r.count(`,"partition":"young"`)}
	if want := []uint64{2998, 3, 1, 700, 600}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestABuildWaitsAtAClashUntilItIsMended(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.fill("default", 600, numbered)
	r.fill("p", 3, func(int) string { return numbered(7) })
	r.mustSend("resources/put", addUnique)
	r.runChores()
	r.wantBuilds("/n 601/603 Conflict[00000 00001]p")
	r.wantRefusal(commands.IndexNotReady, "documents/get", `{"collection":"c","unique":{"pointer":"/n","value":1}}`)
	r.wantRefusal(commands.Conflict, "commit", `{"mutations":[{"put_document":{"collection":"c","id":"x","data":{"n":599}}}]}`)

	r.mustSend("principals/put", `{"name":"p","grants":[{"kind":"collection","resource":"c","permissions":["manage"]}]}`)
	r.mustSend("keys/create", `{"principal":"p"}`)
	r.principal = "p"
	r.wantBuilds("/n 601/603 Conflict[]")
	r.mustSend("resources/put", `{"kind":"collection","name":"c","protected":["/data/n"]}`)
	r.wantBuilds("/n 0/0 []")
	r.principal = "admin"

	r.mustSend("commit", `{"partition":"p","mutations":[{"delete_document":{"collection":"c","id":"00000"}}]}`)
	r.runChores()
	r.wantBuilds("/n 602/603 Conflict[00001 00002]p")
	r.mustSend("commit", `{"partition":"p","mutations":[{"put_document":{"collection":"c","id":"00002","data":{"n":8}}}]}`)
	r.runChores()
	r.wantBuilds("")

	// A value that the build took is freed like any other.
	r.mustCommit(putDocument("00599", numbered(-1)), putDocument("x", numbered(599)))
}

func TestADocumentAddsNoMoreThanTheLimits(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	text := func(length int) string { return `"` + strings.Repeat("x", length) + `"` }
	list := func(length, size int) string {
		var elements []string
		for i := range length {
			elements = append(elements, fmt.Sprintf(`"%0*d"`, size, i))
		}
		return `{"n":[` + strings.Join(elements, ",") + "]}"
	}
	r.mustCommit(putDocument("z", list(commands.MaxWork+1, 1)))
	r.wantRefusal(commands.BudgetExceeded, "resources/put", addUnique)
	r.fill("default", 600, numbered)
	r.mustSend("resources/put", `{"kind":"collection","name":"c","unique":["/n"],"indexes":[{"name":"i","fields":["/n/*"]}]}`)
	r.runChores()
	r.wantBuilds("i 600/601 BudgetExceeded[z]default, /n 600/601 BudgetExceeded[z]default")
	r.mustSend("resources/put", `{"kind":"collection","name":"c","unique":[]}`)
	r.mustCommit(deleteDocument("z"))
	r.runChores()
	r.wantBuilds("")

	for i, data := range []string{`{"n":[` + text(2046) + `]}`, `{"n":[` + text(2047) + `]}`, list(1000, 4), list(1001, 4), list(256, 1020), list(257, 1020)} {
		if _, err := r.commit(putDocument("z", data)); !errors.Is(err, []error{nil, commands.BudgetExceeded}[i%2]) {
			t.Errorf("document %d: %v", i, err)
		}
	}
	r.wantRefusal(commands.BudgetExceeded, "documents/count", `{"collection":"c","index":"i","from":`+text(2047)+`}`)

	var puts []*commands.Mutation
	for i := range 12 {
		puts = append(puts, putDocument(fmt.Sprint("many-", i), list(1000, 4)))
	}
	if _, err := r.commit(puts...); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("12,000 entries at once: %v", err)
	}
	r.mustCommit(puts[:6]...)
	r.mustCommit(puts[6:]...)
	if count := r.count(`,"from":""`); count != 13 {
		t.Errorf("counted %d", count)
	}
	check := `{"check":{"collection":"c","range":{"index":"i","from":"","count":13}}}`
	r.wantRefusal(commands.BudgetExceeded, "commit", `{"mutations":[`+strings.Repeat(check+",", 20)+check+`]}`)
}

func TestCountsAreExactAsAnIndexGrowsAndShrinks(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.mustSend("resources/put", addIndex)
	random, values := rand.New(rand.NewPCG(1, 1)), make([]int, 12_000) // By ID; 0 is none.
	for round := range 60 {
		var mutations []*commands.Mutation
		for range commands.MaxMutations {
			switch i := random.IntN(len(values)); {
			case round < 30 || round%5 == 0:
				values[i] = 1 + random.IntN(1000*(round+1))
				mutations = append(mutations, putDocument(fmt.Sprint(i), numbered(values[i])))
			case values[i] > 0:
				values[i], mutations = 0, append(mutations, deleteDocument(fmt.Sprint(i)))
			}
		}
		r.mustCommit(mutations...)
		for _, span := range []int{10, 3000, 100_000} {
			from, want := 1+random.IntN(1000), uint64(0)
			for _, value := range values {
				if from <= value && value < from+span {
					want++
				}
			}
			fields := fmt.Sprintf(`,"from":%d,"before":%d`, from, from+span)
			if got := r.count(fields); got != want {
				t.Fatalf("round %d%s: counted %d, want %d", round, fields, got, want)
			}
			r.mustSend("commit", fmt.Sprintf(`{"mutations":[{"check":{"collection":"c","range":{"index":"i","count":%d%s}}}]}`, want, fields))
		}
	}
}

func TestAnIndexKeepsNoValueOfAnErasedDocument(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	secret := func(i int) string { return fmt.Sprintf(`{"n":"secret-%05d"}`, i) }
	erase := func(i int) {
		r.mustCommit(&commands.Mutation{EraseDocument: &commands.EraseDocument{Collection: "c", Id: fmt.Sprintf("%05d", i)}})
		if r.stores(fmt.Sprintf("secret-%05d", i)) {
			t.Fatalf("the value of document %d is left", i)
		}
	}
	r.mustSend("resources/put", addIndex)
	r.fill("default", 2000, secret)
	for i := 508; i < 516; i++ { // Around the middle of the first block that was split.
		erase(i)
	}
	r.mustSend("resources/put", `{"kind":"collection","name":"c","drop_indexes":["i"]}`)
	for i := 1020; i < 1028; i++ {
		erase(i)
	}
}
