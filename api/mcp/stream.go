package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/api/internal/openapi"
	"github.com/keyload/keyload/commands"
)

// defaultWait is well within the minute after which most clients give up on a tool.
const defaultWait = 10 * time.Second

// errEnough ends a stream that has run for as long, or given as much, as the caller asked.
var errEnough = errors.New("the call has what it asked for")

// describeStream adds the wait argument to a stream's schema, and says how its tool ends.
func describeStream(op *commands.Operation, schema *jsonschema.Schema) string {
	wait := openapi.DurationSchema()
	schema.Properties["wait"] = wait
	schema.PropertyOrder = slices.Insert(schema.PropertyOrder, 2, "wait")
	if op == commands.OpTailEventFeed.Operation {
		wait.Description = "Ends after this long. At most 60s."
		return "Each offer is a progress notification. Give limit or wait, or the call runs until it is cancelled. " +
			"To get and acknowledge pages yourself, use keyload_offer_event_feed instead."
	}
	wait.Description = "Ends after this long. Default: 10s. At most 60s."
	schema.Properties["limit"].Description = "Ends once it has this many events. Default: 100."
	return "It ends after wait or limit, and returns the events that it saw with next, the after for the following call. " +
		`To wait for one new event, give "start": "now" and "limit": 1. Each page is also a progress notification.`
}

// streamArguments are a stream's request, with what only its tool takes.
type streamArguments struct {
	Wait  jsontext.Value `json:"wait,omitzero"`
	Limit uint32         `json:"limit"`
	Rest  jsontext.Value `json:",embed"` //nolint:staticcheck // The linter knows only encoding/json.
}

// ending is the result of a stream's tool: the stream's End, and what a model would otherwise
// miss, since clients do not show it progress notifications.
type ending struct {
	Delivered    uint64          `json:"delivered"`
	Error        jsontext.Value  `json:"error,omitzero"`
	LastRevision *uint64         `json:"last_revision,omitzero"`
	LastToken    string          `json:"last_token,omitzero"`
	Offer        jsontext.Value  `json:"offer,omitzero"`
	gathered     `json:",embed"` //nolint:staticcheck // The linter knows only encoding/json.
}

// gathered is one or more pages of events, as one.
type gathered struct {
	Events      []jsontext.Value `json:"events,omitzero"`
	Next        *uint64          `json:"next,omitzero"`
	Incarnation string           `json:"incarnation,omitzero"`
}

// watcher is one call of a stream's tool.
type watcher struct {
	call      *sdk.CallToolRequest
	limit     int
	bytes     int // Of the pages in end.
	textBytes int // The same as text.
	messages  MessageLimit
	end       ending
	problem   *commands.Problem // That the stream ended with.
}

// watch runs a stream. One that is refused is an ordinary refusal; any other has one ending.
func watch(ctx context.Context, backend Backend, op *commands.Operation, call *sdk.CallToolRequest, messages MessageLimit) (*sdk.CallToolResult, error) {
	var arguments streamArguments
	request, wait, err := arguments.parse(op, call)
	if err != nil {
		return messages.refusal(err), nil
	}
	w := watcher{call: call, messages: messages, limit: cmp.Or(int(arguments.Limit), commands.DefaultPageItems)}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = backend.Stream(running, op, request, func(item api.Item) error {
		if item.Kind == api.Opened && wait != nil {
			timer := time.AfterFunc(wait.AsDuration(), func() { stop(errEnough) })
			context.AfterFunc(running, func() { timer.Stop() })
		}
		return w.take(ctx, item)
	})
	if err != nil && !errors.Is(err, errEnough) {
		return messages.refusal(err), nil
	}
	if stopped := errors.Is(context.Cause(running), errEnough); w.problem != nil && (!stopped || !w.problem.Is(commands.Unavailable)) {
		// The caller may have just lost the right to see what was gathered.
		w.end.Error, w.end.Offer, w.end.gathered = commands.AppendJSON(nil, w.problem), nil, gathered{}
	}
	body, err := json.Marshal(&w.end, jsontext.PreserveRawStrings(true))
	return messages.result(body, w.end.Error != nil), err
}

// parse fills in the arguments. It returns the stream's own request, and how long the call lasts:
// nil if until it is cancelled.
func (a *streamArguments) parse(op *commands.Operation, call *sdk.CallToolRequest) (request []byte, wait *durationpb.Duration, err error) {
	if given := call.Params.Arguments; len(given) > 0 {
		if err := commands.JSONProblem(json.Unmarshal(given, a)); err != nil {
			return nil, nil, err
		}
	}
	if a.Wait != nil {
		// It is read and checked as the wait of a receive is.
		receive := &commands.ReceiveRequest{Queue: "any"}
		if err := commands.DecodeJSON(fmt.Appendf(nil, `{"wait":%s}`, a.Wait), receive); err != nil {
			return nil, nil, err
		}
		if err := commands.OpReceiveQueue.Check(receive); err != nil {
			return nil, nil, err
		}
		wait = receive.Claiming.Wait
	}
	if op == commands.OpFollowEvents.Operation || call.Params.GetProgressToken() == nil {
		wait = cmp.Or(wait, durationpb.New(defaultWait))
	}
	request, err = json.Marshal(streamArguments{Limit: a.Limit, Rest: a.Rest})
	return request, wait, err
}

func (w *watcher) take(ctx context.Context, item api.Item) error {
	switch item.Kind {
	case api.Page:
		return w.takePage(ctx, item.Body)
	case api.Offer:
		if !w.canNotify(item.Body) {
			// The result is then the only way to deliver an offer.
			w.end.Delivered, w.end.Offer = w.end.Delivered+1, item.Body
			return errEnough
		}
		return w.deliver(ctx, item.Body)
	case api.End:
		var end commands.End
		err := commands.DecodeJSON(item.Body, &end)
		w.problem, w.end.LastRevision, w.end.LastToken = end.Error, end.LastRevision, end.LastToken
		return err
	}
	return nil
}

// takePage gathers a page, or leaves it to the next call if it would not fit.
func (w *watcher) takePage(ctx context.Context, body []byte) error {
	var page gathered
	if err := json.Unmarshal(body, &page); err != nil {
		return err
	}
	before := w.end.Events
	w.bytes, w.textBytes = w.bytes+len(body), w.textBytes+TextBytes(body)
	if len(before) > 0 && (w.bytes > commands.MaxReplyBytes || w.textBytes > w.messages.Bytes() || len(before)+len(page.Events) > w.limit) {
		return errEnough
	}
	if len(before) > 0 {
		page.Events = append(before, page.Events...)
	}
	w.end.gathered = page
	if err := w.deliver(ctx, body); err != nil || len(page.Events) < w.limit {
		return err
	}
	return errEnough
}

func (w *watcher) canNotify(body []byte) bool {
	return w.call.Params.GetProgressToken() != nil && TextBytes(body) <= w.messages.Bytes()
}

func (w *watcher) deliver(ctx context.Context, body []byte) error {
	w.end.Delivered++
	if !w.canNotify(body) {
		return nil
	}
	return w.call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
		ProgressToken: w.call.Params.GetProgressToken(), Progress: float64(w.end.Delivered), Message: string(body),
	})
}
