//go:build browser

package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const (
	firstCells = "main td:first-child"
	figures    = ".stats dd:not(.note)"
)

func TestKeyIsCheckedKeptOutOfSightAndForgotten(t *testing.T) {
	b := newTab(t, 1)
	b.signIn("wrong")
	b.await(`document.querySelector("[role=alert]").textContent !== ""`, "true")
	b.signIn(b.cluster.AdminKey())
	b.sees("h1", "Overview")
	b.do(chromedp.Reload())
	b.sees(".scope span", "Tenant", "Database", "Partition")

	seen := evaluate[string](b, `[location.href, document.cookie, JSON.stringify(localStorage), document.body.innerHTML,
		...performance.getEntriesByType("resource").map((r) => r.name)].join()`)
	if strings.Contains(seen, b.cluster.AdminKey()) {
		t.Fatal("the key is in an address, a cookie, lasting storage or the page")
	}
	b.await(`performance.getEntriesByType("resource").filter((r) => !r.name.startsWith(location.origin)).length`, "0")

	b.click(`[aria-label="Sign out"]`)
	b.sees("h1", "Sign in to keyload")
	b.await("sessionStorage.length", "0")
}

func TestEmptyClusterSaysWhatToDo(t *testing.T) {
	b := signedIn(t, 1)
	for _, page := range [][2]string{
		{"events", "No events yet"}, {"streams", "No events yet"}, {"topics", "No topics yet"}, {"documents", "No collections yet"},
		{"queues", "No queues yet"}, {"groups", "No groups yet"}, {"feeds", "No feeds yet"}, {"receipts", "Look up a command"},
		{"constructor", "No such page"},
	} {
		b.open(page[0])
		b.sees(".state h3", page[1])
		b.save("empty-" + page[0])
	}
}

func TestClusterIsLive(t *testing.T) {
	b := signedIn(t, 3)
	b.sees(".stats .status", "Healthy")
	b.sees("tr:has(.badge.good) .name > small", b.cluster.Nodes[b.cluster.Leader()].GRPCAddr())
	for i := range 20 {
		b.commit(put("d", fmt.Sprint(i)))
	}
	b.sees(".stats div:last-child dd:not(.note)", "20")
	b.await(`/peak of [1-9]/.test(document.querySelector(".chart").ariaLabel) && !!document.querySelector(".chart .line")`, "true")

	b.cluster.Stop(2)
	b.sees(".stats .status", "Degraded")
	b.sees(`tr[data-key=n3] .badge`, "down")
	b.cluster.Stop(0)
	b.sees("aside .status", "Unreachable")
	b.sees(".notice strong", "These figures are out of date.", "This may be out of date.")
	b.save("unreachable")
	b.cluster.Restart(0)
	b.sees(".notice strong")
}

func TestEventsArriveLiveWithoutTakingTheFocus(t *testing.T) {
	b := signedIn(t, 1)
	b.commit(appendTo("order-1", "Placed", "1"))
	b.open("streams?set=orders&stream=order-1")
	b.press("j")
	b.commit(appendTo("order-2", "Placed", "2"), appendTo("order-1", "Paid", "3"))
	b.sees("td.name", "Paid", "Placed")
	b.sees("tr:focus .name", "Placed")
	b.commit(`{"erase":{"set":"orders","stream":"order-1","through":1}}`)
	b.sees("td:nth-child(3)", "3", "erased")
	b.open("events")
	b.sees("td:nth-child(2)", "orders / order-1", "orders / order-2", "orders / order-1")
}

func TestEverythingIsPaged(t *testing.T) {
	b := signedIn(t, 1)
	var mutations []string
	for i := range 27 {
		mutations = append(mutations, appendTo(fmt.Sprintf("s%02d", i), "T", "1"), appendTo("s00", "T", "1"))
	}
	b.commit(mutations...)
	const next, previous = ".pager button:last-child", ".pager button:first-of-type"

	b.open("streams?set=orders")
	b.await(`document.querySelectorAll("tbody tr").length`, "25")
	b.click(next)
	b.sees(firstCells, "s25", "s26")
	b.press("/s1x" + kb.Backspace + "7")
	b.sees(firstCells, "s17")
	b.await("location.hash", "#/streams?set=orders&prefix=s17")

	b.open("streams?set=orders&stream=s00")
	b.click(next)
	b.sees(firstCells, "3", "2", "1")
	b.click(previous)
	b.sees("tr:first-child td:first-child", "28")

	b.open("events")
	b.click(next)
	b.sees("tr:first-child td:first-child", "29")
	b.click(next)
	b.sees(firstCells, "4", "3", "2", "1")
}

func TestPayloadsAreShownExactly(t *testing.T) {
	b := signedIn(t, 1)
	const data = `{"z":12345678901234567890123,"2":1.10,"1":[1e400,{},[]],"data":"\u00e9\\","state":{"\"data\":":null}}`
	b.commit(put("a", data), put("b", `"data"`), put("c", `null`), put("d", `"`+strings.Repeat(`\"`, 400_000)+`"`))
	b.open("documents?collection=orders")
	b.sees("td code", data, `"data"`, "null", `"`+strings.Repeat(`\"`, 99)+`\…`)
	b.press("j" + kb.Enter)
	b.sees("dialog pre", `{
  "z": 12345678901234567890123,
  "2": 1.10,
  "1": [
    1e400,
    {},
    []
  ],
  "data": "\u00e9\\",
  "state": {
    "\"data\":": null
  }
}`)
	b.press(kb.Escape)
	b.sees("dialog")
	b.click("tr[data-key=d] td")
	b.await(`document.querySelector("dialog pre")?.textContent.length`, "800002")
}

func TestUsersTextStaysText(t *testing.T) {
	b := signedIn(t, 1)
	const text = `<img src=x onerror=alert(1)>/../#?a=1&b=%2F+ "é'`
	b.commit(appendTo(text, text, quoted(text)), enqueue(text, "1"))
	b.bury("queue", "emails", 1, text)

	b.open("streams?set=orders")
	b.click("td a")
	b.sees("h1", text)
	b.click("td.name")
	b.sees("dialog h2", text)
	b.open("queues?queue=emails&state=dead")
	b.sees("td:is(:nth-child(1), :nth-child(3))", text, text)
	b.await(`document.querySelectorAll("main img").length`, "0")
}

func TestDeadRowsAreRedrivenAndDiscarded(t *testing.T) {
	b := signedIn(t, 1)
	b.commit(enqueue("a", "1"), enqueue("b", "2"), enqueue("c", "3"), appendTo("order-1", "T", "1"), appendTo("order-2", "T", "1"))
	b.bury("queue", "emails", 3, "bounced")
	b.open("queues")
	b.sees("td strong.bad", "3")

	b.open("queues?queue=emails&state=dead")
	b.click("tr[data-key=b] [data-verb=redrive]")
	b.sees(firstCells, "a", "c")
	b.click("tr[data-key=a] [data-verb=discard]")
	b.sees("dialog h2", "Discard message “a”?")
	b.save("confirm")
	b.press(kb.Enter) // Cancel has the focus.
	b.sees("dialog")
	b.click("tr[data-key=c] [data-verb=discard]")
	b.click("dialog .danger")
	b.sees(figures, "1", "0", "0", "1")
	if got := b.call("queues/list", `{"queue":"emails","state":"dead"}`).Get("messages.#.id").Raw; got != `["a"]` {
		t.Fatalf("the dead messages are %s", got)
	}

	b.call("groups/create", `{"group":"billing","set":"orders"}`)
	b.bury("group", "billing", 2, "declined")
	b.open("groups?group=billing")
	b.sees(figures, "2", "0", "0", "2")
	b.click("header [data-verb=redrive]")
	b.click("dialog .primary")
	b.sees(".toast:last-child", "Redrove 2 events.")
	b.sees(figures, "2", "0", "0", "0")
}

func TestPinsLeadToWhatHoldsThem(t *testing.T) {
	b := signedIn(t, 1)
	b.commit(appendTo("order-1", "T", "1"))
	b.call("groups/create", `{"group":"billing","set":"orders","start":"now"}`)
	b.call("event-feeds/open", `{"feed":"audit","sources":[{"set":"orders"}]}`)
	b.open("streams?set=orders&stream=order-1")
	b.sees(".panel:last-child td", "feed audit", "Every event", "group billing", "Events after sequence 1")
	b.click(".panel:last-child td a")
	b.sees(figures, "1", "None", "1", "admin")
	b.sees("td", "set orders", "default", "0", "1")
}

func TestReceiptsAreLookedUp(t *testing.T) {
	b := signedIn(t, 1)
	b.call("commit", `{"command_id":"good","mutations":[`+put("d", "1")+`]}`)
	if _, err := b.try("commit", `{"command_id":"bad","mutations":[{"delete_document":{"collection":"orders","id":"d","expected_revision":9}}]}`); err == nil {
		t.Fatal("a stale delete succeeded")
	}
	b.press("gr")
	b.sees("h1", "Receipts")
	b.press("/good" + kb.Enter)
	b.sees(".facts .badge", "applied")
	b.await(`JSON.stringify(JSON.parse(document.querySelector("pre").textContent).results)`, `[{"revision":1}]`)
	b.open("receipts?id=bad")
	b.sees(".facts div:is(:nth-child(1), :nth-child(3)) dd", "rejected", "RevisionConflict")
	b.open("receipts?id=none")
	b.sees(".state h3", "No outcome under this ID")
}

func TestScopeIsChosenByKeyboard(t *testing.T) {
	b := signedIn(t, 1)
	b.call("commit", `{"database":"shop","partition":"eu","mutations":[`+put("there", "1")+`]}`)
	b.commit(put("here", "1"))
	b.press("gd")
	b.sees("h1", "Documents")
	b.press("d")
	b.sees(".choices span", "default", "shop")
	b.press("sh" + kb.Enter)
	b.sees(".scope strong", "default", "shop", "default")
	b.sees("dialog")
	b.press("p")
	b.sees(".choices span", "eu")
	b.press(kb.ArrowDown + kb.Enter)
	b.sees(firstCells, "orders")
	b.press("j" + kb.Enter)
	b.sees(firstCells, "there")
}

func TestConsoleHasOnlyItsKeysRights(t *testing.T) {
	b := newTab(t, 1)
	b.call("resources/put", `{"kind":"collection","name":"orders","protected":["/data/card"]}`)
	b.commit(put("d", `{"card":"4111","total":1}`), enqueue("m", "1"))
	b.call("principals/put", `{"name":"clerk","grants":[{"kind":"collection","resource":"orders","permissions":["read"]}]}`)
	key := b.call("keys/create", `{"principal":"clerk"}`)
	b.signIn(key.Get("key").Str)
	b.sees(".state h3", "No events yet")

	b.open("queues?queue=emails")
	b.sees(".failure h3", "Your key may not see this", "Your key may not see this", "Your key may not see this")
	b.save("refused")
	b.open("documents?collection=orders")
	b.sees("td:nth-child(2)", `redacted{"total":1}`)
	b.call("keys/revoke", key.Get("{id}").Raw)
	b.sees("h1", "Sign in to keyload")
	b.sees("td")
}
