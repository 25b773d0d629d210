//go:build browser

package console_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"golang.org/x/sync/errgroup"
)

var (
	screenshots = flag.String("screenshots", "", "save a picture of every page in this folder")
	busy        = flag.Bool("busy", false, "first trade for a minute, and save the picture for the docs as console.png")
	streams     = flag.Int("streams", 1000, "how many streams TestPagesOpenOnManyStreams loads")
)

var pages = []struct{ name, route string }{
	{"events", "events"}, {"sets", "streams"}, {"set", "streams?set=orders"}, {"stream", "streams?set=orders&stream=order-1001"},
	{"topics", "topics"}, {"topic", "topics?topic=prices"}, {"collections", "documents"}, {"collection", "documents?collection=orders"},
	{"queues", "queues"}, {"queue", "queues?queue=emails"}, {"dead", "queues?queue=emails&state=dead"},
	{"groups", "groups"}, {"group", "groups?group=billing"}, {"feeds", "feeds"}, {"feed", "feeds?feed=audit"},
	{"receipt", "receipts?id=place-order-1001"}, {"overview", "overview"},
}

// order is the nth commit of a made-up shop.
func order(n int) string {
	id, cents := fmt.Sprint("order-", 1001+n/3), 1250+n/3*731%18000
	mutations := [...]string{
		appendTo(id, "OrderPlaced", fmt.Sprintf(`{"cents":%d,"currency":"EUR","items":[{"sku":"TEA-%d","count":%d}]}`, cents, 10+n%37, 1+n%4)) +
			"," + put(id, fmt.Sprintf(`{"status":"placed","cents":%d,"currency":"EUR"}`, cents)) +
			"," + enqueue("confirm-"+id, fmt.Sprintf(`{"order":%q,"template":"confirmation"}`, id)),
		appendTo(id, "PaymentCaptured", fmt.Sprintf(`{"cents":%d,"method":"card","verified":true}`, cents)),
		appendTo(id, "OrderShipped", fmt.Sprintf(`{"warehouse":"north","parcel":"P-%d"}`, 40211+7*n)),
	}
	return fmt.Sprintf(`{"command_id":"%s-%s","mutations":[%s]}`, [...]string{"place", "pay", "ship"}[n%3], id, mutations[n%3])
}

// shop gives every page something to show, and returns how many steps it took.
func (b *tab) shop() int {
	const steps = 90
	for n := range steps {
		b.call("commit", order(n))
	}
	for n := range 4 {
		b.commit(fmt.Sprintf(`{"publish":{"topic":"prices","events":[{"type":"PriceChanged","key":"TEA-1%d","data":{"sku":"TEA-1%[1]d","cents":%d}}]}}`, n, 450+75*n),
			`{"enqueue":{"queue":"payment-timeouts","delay":"15m","data":{}}}`)
	}
	b.call("groups/create", `{"group":"billing","set":"orders"}`)
	b.call("groups/create", `{"group":"price-alerts","topic":"prices"}`)
	b.call("groups/pause", `{"group":"price-alerts"}`)
	b.call("event-feeds/open", `{"feed":"audit","sources":[{"set":"orders"},{"topic":"prices"}]}`)
	b.bury("queue", "emails", 3, "550 mailbox unavailable")
	b.bury("group", "billing", 2, "the ledger is closed for this period")
	return steps
}

func (b *tab) look(scheme string, width int64) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
		{Name: "prefers-color-scheme", Value: scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}})
	check(b.t, err)
	b.do(chromedp.EmulateViewport(width, 860))
}

func (b *tab) save(name string) {
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		check(b.t, err)
		check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}

// fillChart trades for as long as the chart looks back.
func (b *tab) fillChart(step int) {
	var orders errgroup.Group
	for start, tick := time.Now(), time.Tick(100*time.Millisecond); time.Since(start) < 62*time.Second; <-tick {
		seconds := time.Since(start).Seconds()
		for range int(50 + 14*math.Sin(seconds/5) + seconds/3) {
			first := step
			step += 3
			orders.Go(func() (err error) {
				for n := first; n < first+3 && err == nil; n++ {
					_, err = b.try("commit", order(n))
				}
				return err
			})
		}
	}
	check(b.t, orders.Wait())
	for n := range 5 {
		b.call("commit", order(step+n))
	}
	b.sees("tr:first-child td.medium.name", "PaymentCaptured")
	b.sees("tr:nth-child(3) td.medium.name", "OrderShipped")
}

func TestEveryPageFitsItsWindow(t *testing.T) {
	b := newTab(t, 3)
	steps := b.shop()
	b.save("sign-in")
	b.signIn(b.cluster.AdminKey())
	b.sees("h1", "Overview")
	if *busy {
		b.look("light", 1280)
		b.fillChart(steps)
		b.save("console")
	}
	for _, look := range []struct {
		name, scheme, ground string
		width                int64
	}{
		{"light", "light", "rgb(246, 247, 247)", 1280}, {"dark", "dark", "rgb(14, 17, 19)", 1280}, {"narrow", "light", "rgb(246, 247, 247)", 390},
	} {
		b.look(look.scheme, look.width)
		b.await("getComputedStyle(document.body).backgroundColor", look.ground)
		for _, page := range pages {
			b.open(page.route)
			b.sees(".failure")
			b.await("document.documentElement.scrollWidth <= innerWidth", "true")
			b.save(look.name + "-" + page.name)
		}
		for name, keys := range map[string]string{"event": "j" + kb.Enter, "keys": "?", "scope": "d"} {
			b.press(keys)
			b.await(`!!document.querySelector("dialog:not(:has([aria-busy]))")`, "true")
			b.save(look.name + "-" + name)
			b.press(kb.Escape)
			b.sees("dialog")
		}
	}
	b.click(`[aria-label="Switch theme"]`)
	b.await("getComputedStyle(document.body).backgroundColor", "rgb(14, 17, 19)")
}

// TestPagesOpenOnManyStreams holds every page to a size, and logs how long it took to open.
func TestPagesOpenOnManyStreams(t *testing.T) {
	b := signedIn(t, 3)
	b.shop()
	for loaded := 0; loaded < *streams; {
		var batch []string
		for ; len(batch) < 1000 && loaded < *streams; loaded++ {
			batch = append(batch, appendTo(fmt.Sprint("bulk-", loaded), "OrderPlaced", `{"cents":1250}`))
		}
		b.commit(batch...)
	}
	for round := range 3 {
		for _, page := range pages {
			t.Logf("round %d: %-11s %v", round+1, page.name, b.open(page.route).Round(time.Millisecond))
			b.sees(".failure")
			b.await(`document.querySelectorAll("tbody tr").length <= 50`, "true")
		}
		b.do(chromedp.Reload())
		t.Logf("round %d: %-11s %v", round+1, "reload", b.drawnSince("0").Round(time.Millisecond))
	}
}
