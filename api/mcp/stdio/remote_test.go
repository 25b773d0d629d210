package stdio

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

// cancelledLate is cancelled too late to interrupt anything.
type cancelledLate struct{ context.Context }

func (cancelledLate) Err() error { return context.Canceled }

func TestACallCancelledAtTheClaimReleasesItsJob(t *testing.T) {
	r := remote{keyloadtest.Start(t), time.Minute}
	call := func(ctx context.Context, name, request, want string) {
		t.Helper()
		reply, err := r.Do(ctx, commands.ByName(name), []byte(request))
		if err != nil {
			reply = []byte(err.Error())
		}
		if !strings.Contains(string(reply), want) {
			t.Fatalf("%s %s: got %s, want %s", name, request, reply, want)
		}
	}
	late := cancelledLate{context.Background()}
	call(t.Context(), "commit", `{"command_id":"c","partition":"eu","mutations":[{"enqueue":{"queue":"q","data":42}}]}`, `"results"`)
	call(late, "queues/receive", `{"partition":"eu","queue":"q"}`, "context canceled")
	for _, ctx := range []context.Context{late, t.Context()} {
		call(ctx, "queues/receive", `{"partition":"eu","queue":"q","command_id":"mine"}`, `"data":42,"attempt":1`)
	}
}
