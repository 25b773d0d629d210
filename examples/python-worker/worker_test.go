//go:build python

package pythonworker_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/keyloadtest"
)

func TestWorkerInvoicesOrdersThoughItsNodeStops(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	c, ctx := cluster.Client(), t.Context()
	var urls []string
	for _, node := range cluster.Nodes {
		urls = append(urls, node.URL())
	}
	worker := exec.CommandContext(ctx, "python3", "worker.py")
	worker.Env = append(os.Environ(), "KEYLOAD_URL="+strings.Join(urls, ","), "KEYLOAD_KEY="+cluster.Nodes[0].AdminKey())
	worker.Stderr = os.Stderr
	check(t, worker.Start())

	orders := client.NewQueue[json.RawMessage](c, "orders-to-invoice")
	send := func(order string) {
		_, err := c.Commit(ctx, "", orders.Enqueue([]byte(order)))
		check(t, err)
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			info, err := orders.Info(ctx)
			check(t, err)
			if info.Ready+info.Leased == 0 {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("the worker did not finish %s", order)
			}
		}
	}
	send(`{"id":"a","lines":[{"price":5,"quantity":2},{"price":1,"quantity":3}]}`)
	cluster.Stop(0)
	send(`{"id":"malformed"}`)
	send(`{"id":"b","lines":[{"price":7,"quantity":1}]}`)
	check(t, worker.Process.Signal(os.Interrupt))
	check(t, worker.Wait())

	var got []string
	for invoice, err := range client.NewCollection[json.RawMessage](c, "invoices").List(ctx, "") {
		check(t, err)
		got = append(got, fmt.Sprintf("%s %d %s", invoice.ID, invoice.Revision, invoice.Data))
	}
	for dead, err := range orders.List(ctx, "dead") {
		check(t, err)
		got = append(got, dead.Error)
	}
	if want := []string{`a 1 {"total":13}`, `b 1 {"total":7}`, `KeyError('lines')`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
