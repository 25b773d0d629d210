package fsm_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/keyload/keyload/commands"
)

func TestAListTellsNothingOfHiddenNames(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	put := func(collection string) *commands.Mutation {
		return &commands.Mutation{PutDocument: &commands.PutDocument{Collection: collection, Id: "a", Data: []byte("1")}}
	}
	create := func(mutations ...*commands.Mutation) {
		_, err := r.commit(mutations...)
		r.must(err)
	}
	create(put("a"), put("a-secret"), put("z"))
	for batch := range commands.MaxWork / commands.MaxMutations {
		mutations := make([]*commands.Mutation, commands.MaxMutations)
		for i := range mutations {
			mutations[i] = put(fmt.Sprint("secret-", batch, "-", i))
		}
		create(mutations...)
	}
	_, err := r.send("principals/put", `{"name":"clerk","grants":[
		{"kind":"collection","resource":"a","permissions":["read"]},{"kind":"collection","resource":"z","permissions":["read"]}]}`)
	r.must(err)
	_, err = r.send("keys/create", `{"principal":"clerk"}`)
	r.must(err)
	r.principal = "clerk"
	list := func(paging *commands.Paging, want string) (cursor string) {
		t.Helper()
		page, err := call(r, commands.OpListResources, &commands.ListResourcesRequest{Paging: paging})
		r.must(err)
		var names []string
		for _, resource := range page.Resources {
			names = append(names, resource.Name)
		}
		if got := fmt.Sprint(names, page.More.GetHasMore()); got != want {
			t.Errorf("%v: got %s, want %s", paging, got, want)
		}
		return page.More.GetCursor()
	}

	list(&commands.Paging{Prefix: "a", Limit: 1}, "[a] false")
	cursor := list(&commands.Paging{}, "[a] true")
	content, err := base64.RawURLEncoding.DecodeString(cursor)
	if r.must(err); bytes.Contains(content, []byte("secret")) {
		t.Errorf("the cursor holds a hidden name: %q", content)
	}
	list(&commands.Paging{Cursor: cursor}, "[z] false")
}
