//go:build browser

package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

const patience = time.Minute

// browser is the one Chromium of all tests. They take turns, since a hidden tab asks for nothing.
var browser context.Context

func TestMain(m *testing.M) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU,
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("lang", "en-US"))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	defer release()
	browser, _ = chromedp.NewContext(allocator)
	if err := chromedp.Do(browser); err != nil {
		panic(fmt.Sprintf("these tests need chromium on PATH: %v", err))
	}
	m.Run()
}

// tab is the console of a cluster of its own. A script error or a breach of the page's policy
// fails the test.
type tab struct {
	t       *testing.T
	ctx     context.Context
	cluster *keyloadtest.Cluster
	admin   *client.Client
}

func newTab(t *testing.T, nodes int) *tab {
	cluster := keyloadtest.StartCluster(t, nodes)
	ctx, closeTab := chromedp.NewContext(browser)
	b := &tab{t, ctx, cluster, cluster.Client()}
	check(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			// The browser also logs each refusal, which the page shows.
			if err == nil && message.Source != "network" && message.Type != "debug" {
				t.Errorf("the browser says: %s", message.Text)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		listening.Wait()
	})
	b.do(chromedp.Navigate(cluster.Nodes[0].URL() + "/console/"))
	return b
}

func signedIn(t *testing.T, nodes int) *tab {
	b := newTab(t, nodes)
	b.signIn(b.cluster.AdminKey())
	b.sees("h1", "Overview")
	return b
}

func (b *tab) signIn(key string) {
	b.t.Helper()
	b.sees("h1", "Sign in to keyload")
	b.press(key + kb.Enter)
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	check(b.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](b *tab, script string) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	check(b.t, err)
	return result
}

func quoted(s string) string {
	encoded, _ := json.Marshal(s)
	return string(encoded)
}

// press types as a keyboard does. chromedp's own KeyEvent sends each character apart from its
// keydown, where the page cannot prevent it.
func (b *tab) press(keys string) {
	b.t.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []*input.DispatchKeyEventParams{down, up} {
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, *event)
			check(b.t, err)
		}
	}
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// open goes to a page, waits until all of it has loaded and been drawn, and says how long that took.
func (b *tab) open(route string) time.Duration {
	b.t.Helper()
	return b.drawnSince(`await new Promise((resolve) => {
		const start = performance.now();
		addEventListener("hashchange", () => resolve(start), {once: true});
		location.hash = ` + quoted("#/"+route) + `;
	})`)
}

// drawnSince takes an expression that gives a time on the page's clock.
func (b *tab) drawnSince(start string) time.Duration {
	b.t.Helper()
	return time.Duration(float64(time.Millisecond) * evaluate[float64](b, `(async () => {
		const start = `+start+`, frame = () => new Promise(requestAnimationFrame);
		while (document.querySelector("[aria-busy=true]")) await frame();
		await frame();
		return performance.now() - start;
	})()`))
}

// sees waits until the elements that match hold these texts.
func (b *tab) sees(selector string, want ...string) {
	b.t.Helper()
	b.await(`[...document.querySelectorAll(`+quoted(selector)+`)].map((e) => e.textContent).join("|")`, strings.Join(want, "|"))
}

func (b *tab) await(script, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		got := evaluate[string](b, "String("+script+")")
		if got == want {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("%s\ngot  %s\nwant %s\non the page:\n%s", script, got, want, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// call runs an operation as admin, beside the browser.
func (b *tab) call(name, request string) gjson.Result {
	b.t.Helper()
	reply, err := b.try(name, request)
	check(b.t, err)
	return reply
}

func (b *tab) try(name, request string) (gjson.Result, error) {
	op := commands.ByName(name)
	decoded := op.NewRequest()
	if err := commands.DecodeJSON([]byte(request), decoded); err != nil {
		return gjson.Result{}, err
	}
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	reply, err := b.admin.Do(ctx, op, decoded)
	if err != nil {
		return gjson.Result{}, err
	}
	encoded, err := commands.EncodeJSON(reply)
	return gjson.ParseBytes(encoded), err
}

func (b *tab) commit(mutations ...string) {
	b.t.Helper()
	b.call("commit", `{"mutations":[`+strings.Join(mutations, ",")+`]}`)
}

// bury makes the next n deliveries of a queue or group dead.
func (b *tab) bury(noun, name string, n int, reason string) {
	b.t.Helper()
	for range n {
		reply := b.call(noun+"s/receive", fmt.Sprintf(`{%q:%s}`, noun, quoted(name)))
		token := reply.Get("deliveries.0.token").Raw
		if token == "" {
			b.t.Fatalf("%s delivered nothing: %s", name, reply)
		}
		b.commit(`{"nack":{"final":true,"token":` + token + `,"error":` + quoted(reason) + `}}`)
	}
}

func appendTo(stream, kind, data string) string {
	return `{"append":{"set":"orders","stream":` + quoted(stream) + `,"events":[{"type":` + quoted(kind) + `,"data":` + data + `}]}}`
}

func put(id, data string) string {
	return `{"put_document":{"collection":"orders","id":` + quoted(id) + `,"data":` + data + `}}`
}

func enqueue(id, data string) string {
	return `{"enqueue":{"queue":"emails","id":` + quoted(id) + `,"data":` + data + `}}`
}
