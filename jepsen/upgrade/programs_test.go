//go:build history

package upgrade

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keyload/keyload/internal/localcluster/testbinary"
)

func TestAProgramOnTheReleasedClientWorks(t *testing.T) {
	t.Parallel()
	_, current := binaries(t)
	orders, err := testbinary.BuildAt(testbinary.FirstRelease, "./examples/orders")
	check(t, err)
	same(t, "its output", start(t, current, 3).mustRun(orders), `published {"Order":"order-1","Status":"paid"}
summary of order-1: {Status:paid Total:42}
published {"Order":"order-2","Status":"expired"}
summary of order-2: {Status:expired Total:7}
paying late: the order is not waiting for payment
`)
}

func TestTheReleasedCommandLineWorks(t *testing.T) {
	t.Parallel()
	released, current := binaries(t)
	c := start(t, current, 3)
	events := `{"set":"imported","stream":"s","type":"A","data":1}` + "\n" + `{"set":"imported","stream":"s","type":"B","data":2}` + "\n"
	check(t, os.WriteFile(filepath.Join(c.Dir, "events.jsonl"), []byte(events), 0o600))
	var token string
	for _, step := range []struct {
		command, want string
		fails         bool
	}{
		{command: "cluster status", want: `(?m)^n3 +true `},
		{command: `documents put orders o1 {"status":"placed"} --expected-revision 0`, want: `revision +1`},
		{command: `documents put orders o1 {"status":"lost"} --expected-revision 0`, want: "Conflict", fails: true},
		{command: "documents get orders o1 --json", want: `"status": ?"placed"`},
		{command: "documents list orders", want: "o1"},
		{command: "groups create audit --set orders", want: ""},
		{command: `streams append orders o1 OrderPlaced {"total":42}`, want: `revision +1`},
		{command: "streams read orders o1", want: `OrderPlaced.*42`},
		{command: "groups receive audit --json", want: "OrderPlaced"},
		{command: `queues enqueue emails {"order":"o1"}`, want: ""},
		{command: "queues receive emails --json", want: `"order": ?"o1"`},
		{command: "queues ack TOKEN", want: ""},
		{command: "queues get emails --json", want: `"ready": ?0.*"leased": ?0`},
		{command: "import events.jsonl", want: "2 events"},
		{command: "export", want: `(?s)"type":"A".*"type":"B"`},
		{command: "principals put shop set:orders=read,write", want: ""},
		{command: "keys create shop", want: "kl_"},
		{command: "streams erase orders o1 --yes", want: ""},
		{command: "cluster transfer", want: "leader"},
		{command: "cluster compact", want: "n1.*n2.*n3"},
		{command: "cluster verify", want: `consistent +true`},
		// It checks each byte that it saves, which it cannot do for a later version.
		{command: "backup create monday.backup", want: "it has version 2 and this keyload reads version 1", fails: true},
	} {
		out, err := c.run(released, strings.Fields(strings.Replace(step.command, "TOKEN", token, 1))...)
		if (err != nil) != step.fails || !regexp.MustCompile(step.want).MatchString(out) {
			t.Errorf("%s: %v\n%s", step.command, err, out)
		}
		if match := regexp.MustCompile(`"token": ?"([^"]+)"`).FindStringSubmatch(out); match != nil {
			token = match[1]
		}
	}
}
