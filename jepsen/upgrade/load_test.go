//go:build history

package upgrade

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster/testbinary"
	"github.com/keyload/keyload/internal/watch"
)

// load keeps a cluster busy in two ways. It sends the requests of the first release's transcripts,
// which have every operation and refusal, and commits of its own that must each succeed once.
type load struct {
	c           *cluster
	transcripts []string
	stop        func()
	// begun and ended count transcripts, and sent counts requests.
	begun, ended, sent atomic.Int64

	mu                sync.Mutex
	operations, codes map[string]bool
	// receipts are those of the commits, in order.
	receipts []reply
}

const transcriptRunners = 3

func (c *cluster) startLoad() *load {
	l := &load{c: c, operations: map[string]bool{}, codes: map[string]bool{}}
	source, err := testbinary.Source(testbinary.FirstRelease)
	check(c.t, err)
	paths, err := filepath.Glob(filepath.Join(source, "fsm", "testdata", "*.txt"))
	check(c.t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(c.t, err)
		l.transcripts = append(l.transcripts, string(text))
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, step := range append(slices.Repeat([]func(context.Context) error{l.runTranscript}, transcriptRunners), l.commit) {
		running.Go(func() {
			for watch.Sleep(ctx, 10*time.Millisecond) {
				if err := step(ctx); err != nil && ctx.Err() == nil {
					c.t.Errorf("a request failed: %v", err)
					cancel()
				}
			}
		})
	}
	l.stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(l.stop)
	return l
}

// awaitRound returns once each transcript has run anew.
func (l *load) awaitRound() {
	l.c.t.Helper()
	target := l.begun.Load() + int64(len(l.transcripts)+transcriptRunners)
	eventually(l.c.t, "the load has gone round", func() bool { return l.ended.Load() >= target || l.c.t.Failed() })
	if l.c.t.Failed() {
		l.c.t.FailNow()
	}
}

// send starts each request at another node.
func (l *load) send(ctx context.Context, key, operation, body string) (reply, error) {
	answer, err := send(ctx, l.c.Nodes, int(l.sent.Add(1)), key, operation, body)
	if err == nil && (answer.code() == "Corruption" || strings.Contains(answer.get("detail"), "upgrade")) {
		err = fmt.Errorf("%s %s: %s", operation, body, answer)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.operations[operation], l.codes[answer.code()] = true, true
	return answer, err
}

func commitNumber(n int) string {
	return fmt.Sprintf(`{"command_id":"commit-%d","mutations":[
		{"append":{"set":"ledger","stream":"all","expected_revision":%[1]d,"events":[{"type":"Counted","data":%[1]d}]}},
		{"put_document":{"collection":"ledger","id":"last","data":%[1]d}},
		{"enqueue":{"queue":"ledger","data":%[1]d}}]}`, n)
}

// commit is the only writer of receipts.
func (l *load) commit(ctx context.Context) error {
	answer, err := l.send(ctx, l.c.AdminKey, "commit", commitNumber(len(l.receipts)))
	if err == nil && answer.code() != "" {
		return fmt.Errorf("commit %d: %s", len(l.receipts), answer)
	} else if err == nil {
		l.receipts = append(l.receipts, answer)
	}
	return err
}

// checkCommits requires that a cluster has each commit of the stopped load once, with its receipt.
// The one that was under way may or may not be there.
func (l *load) checkCommits(c *cluster) {
	c.t.Helper()
	n := c.Nodes[0]
	for i, receipt := range l.receipts {
		same(c.t, fmt.Sprint("the retry of commit ", i), c.ask(n, "commit", commitNumber(i)), receipt)
	}
	last := len(l.receipts)
	c.ask(n, "commit", commitNumber(last))
	same(c.t, "the document", c.ask(n, "documents/get", `{"collection":"ledger","id":"last"}`).get("data"), fmt.Sprint(last))
	same(c.t, "the stream", c.ask(n, "streams/read", `{"set":"ledger","stream":"all","limit":1}`).get("head.revision"), fmt.Sprint(last+1))
	same(c.t, "the jobs", c.ask(n, "queues/get", `{"queue":"ledger"}`).get("ready"), fmt.Sprint(last+1))
}

// checkVariety guards against transcripts that have stopped reaching the state machine.
func (l *load) checkVariety() {
	l.c.t.Logf("%d requests of %d operations, %d of them checked commits, were answered with the codes %q",
		l.sent.Load(), len(l.operations), len(l.receipts), slices.Sorted(maps.Keys(l.codes)))
	same(l.c.t, "many operations and refusals", len(l.operations) >= 40 && len(l.codes) >= 12, true)
}

var (
	// A transcript has a request, or a change of caller, and below it the answer that it expects.
	transcriptStep = regexp.MustCompile(`(?m)^> (?:as (\S+)|(?:look |full )?(\S+) (\{.*\}))\n(.*)`)
	// An answer's token or cursor is given a name, which later requests use.
	placeholder = regexp.MustCompile(`(token|cursor)"?[:=]("\$\d+")`)
	opaque      = regexp.MustCompile(`"(token|cursor)":("[^"]+")`)
)

// runTranscript sends the next transcript's requests, in a database of their own. Time does not
// pass as the transcript expects, so the answers are not compared: the replicas are.
func (l *load) runTranscript(ctx context.Context) error {
	run := l.begun.Add(1)
	defer l.ended.Add(1)
	key, keys, named := l.c.AdminKey, map[string]string{"admin": l.c.AdminKey}, []string(nil)
	for i, step := range transcriptStep.FindAllStringSubmatch(l.transcripts[run%int64(len(l.transcripts))], -1) {
		caller, operation, body, expected := step[1], step[2], strings.NewReplacer(named...).Replace(step[3]), step[4]
		if caller != "" {
			key = keys[caller]
			continue
		}
		op := commands.ByName(operation)
		if op == nil || op.Kind == commands.KindStream {
			continue
		}
		answer, err := l.send(ctx, key, operation, isolate(op, body, run, i))
		if err != nil {
			return err
		}
		if operation == "keys/create" && answer.get("key") != "" {
			keys[gjson.Get(body, "principal").String()] = answer.get("key")
		}
		given := opaque.FindAllStringSubmatch(string(answer), -1)
		for j, name := range placeholder.FindAllStringSubmatch(expected, len(given)) {
			named = append(named, name[2], given[j][2])
		}
	}
	return nil
}

// isolate moves a request into its run's database, and gives a write an ID to be retried under.
func isolate(op *commands.Operation, body string, run int64, step int) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(body), &fields) != nil {
		return body
	}
	prefix := func(field, otherwise string) {
		fields[field] = fmt.Appendf(nil, `"run%d-%s"`, run, cmp.Or(strings.Trim(string(fields[field]), `"`), otherwise))
	}
	if !op.Admin {
		prefix("database", "default")
	}
	if op.Kind == commands.KindWrite || fields["command_id"] != nil {
		prefix("command_id", fmt.Sprint(step))
	}
	isolated, _ := json.Marshal(fields)
	return string(isolated)
}
