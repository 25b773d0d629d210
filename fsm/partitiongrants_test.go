package fsm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
)

// actWith makes a principal with these grants, who calls from then on.
func (o *office) actWith(grants string) {
	o.ask("principals/put", `{"name":"narrow","grants":[%s]}`, grants)
	o.ask("keys/create", `{"principal":"narrow"}`)
	o.principal = "narrow"
}

func TestAKeyForSomePartitionsIsServedBehindManyOthers(t *testing.T) {
	o := newOffice(t)
	o.sleepers = map[string]sleeper{}
	enqueue := func(partition string) {
		o.ask("commit", `{"partition":%q,"mutations":[{"enqueue":{"queue":"q","data":1}}]}`, partition)
	}
	o.ask("queues/receive", `{"queue":"q","all_partitions":true}`)
	for i := range 100 {
		enqueue(fmt.Sprint("a-", i))
	}
	for _, partition := range []string{"eu-1", "eu-1", "eu-2", "uk", "uk", "uk-2"} {
		enqueue(partition)
	}
	const grant = `{"kind":"queue","resource":"q","partition":%q,"permissions":["consume"]}`
	o.actWith(fmt.Sprintf(grant+","+grant+","+grant, "uk", "eu-*", "eu-1"))
	var served []string
	for _, most := range []int{1, 1, 9} {
		all, _ := o.deliveries("queues/receive", fmt.Sprintf(`{"queue":"q","max":%d,"all_partitions":true}`, most))
		for _, d := range all {
			served = append(served, d.partition)
		}
	}
	if want := []string{"eu-1", "eu-2", "uk", "uk", "eu-1"}; !slices.Equal(served, want) {
		t.Errorf("served %q, want %q", served, want)
	}
	if o.look("queues/receive", `{"queue":"q","all_partitions":true}`) {
		t.Error("others' work makes it propose")
	}
}

func TestABuildTellsNothingOfOtherPartitions(t *testing.T) {
	o := newOffice(t)
	for i := range 300 {
		o.ask("commit", `{"partition":"secret","mutations":[{"put_document":{"collection":"c","id":"secret-%03d","data":{"n":%d}}}]}`, i, i%299)
	}
	o.ask("resources/put", `{"kind":"collection","name":"c","unique":["/n"]}`)
	o.runChores()
	build := func() *commands.Build {
		return o.ask("resources/get", `{"partition":"eu","kind":"collection","name":"c"}`).(*commands.FoundResource).Resource.Builds[0]
	}
	refusal := func() string {
		_, err := call(o.replica, commands.OpGetDocument, &commands.GetDocumentRequest{
			Meta: &commands.Meta{Partition: "eu"}, Collection: "c", Unique: &commands.UniqueValue{Pointer: "/n", Value: []byte("1")}})
		return commands.AsProblem(err).GetDetail()
	}
	if !strings.Contains(build().GetBlocked().GetDetail(), "secret") || !strings.Contains(refusal(), "secret") {
		t.Fatalf("admin sees %v and %q", build(), refusal())
	}
	o.actWith(`{"kind":"collection","resource":"c","partition":"eu","permissions":["read"]}`)
	if b := build(); b.Blocked != nil || b.Total != nil || refusal() != `the build on collection "c" has not finished; try again later` {
		t.Errorf("the key sees %v and %q", b, refusal())
	}
}
