package fsm_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
)

func TestUniqueValuesSpendTheBudget(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	_, err := r.send("resources/put", `{"kind":"collection","name":"c","unique":["/n"]}`)
	r.must(err)
	for members, want := range map[int]error{commands.MaxWork: nil, commands.MaxWork + 1: commands.BudgetExceeded} {
		value := "[" + strings.Repeat("1,", members-1) + "1]"
		_, putErr := r.send("commit", `{"mutations":[{"put_document":{"collection":"c","id":"a","data":{"n":`+value+`}}}]}`)
		_, getErr := r.send("documents/get", `{"collection":"c","unique":{"pointer":"/n","value":`+value+`}}`)
		if !errors.Is(putErr, want) || !errors.Is(getErr, want) {
			t.Errorf("%d members: put: %v; get: %v", members, putErr, getErr)
		}
	}
}
