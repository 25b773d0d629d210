package stdio

import (
	"math"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/commands"
)

// A node fills a page by its size in protobuf. As JSON, and more so as text within a message, it can
// be too large, and must then be asked for again with fewer items.

// itemsThatFit estimates how many of a reply's items would fit. If it fits whole, that is all of them.
func itemsThatFit(request commands.Request, reply commands.Message, encoded []byte) (fitting, items int) {
	items = 1
	for field, value := range reply.ProtoReflect().Range {
		if field.IsList() && field.Kind() == protoreflect.MessageKind {
			items = max(items, value.List().Len())
		}
	}
	share := min(1, float64(maxLineBytes.Bytes())/float64(mcp.TextBytes(encoded)), float64(maxBytes(request))/float64(len(encoded)))
	return int(share * float64(items)), items
}

func maxBytes(request commands.Request) int {
	if read, ok := request.(*commands.ReadStreamRequest); ok && read.MaxBytes > 0 {
		return int(read.MaxBytes)
	}
	return math.MaxInt
}

// itemLimit returns the field of a checked request that bounds the items of its reply, or nil.
func itemLimit(request commands.Request) *uint32 {
	switch r := request.(type) {
	case interface{ GetPaging() *commands.Paging }:
		return &r.GetPaging().Limit
	case *commands.ReadStreamRequest:
		return &r.Limit
	case *commands.ReadEventsRequest:
		return &r.Limit
	case *commands.ListMessagesRequest:
		return &r.Limit
	case *commands.ListDeadEventsRequest:
		return &r.Limit
	case *commands.ReceiveRequest:
		return &r.Claiming.Max
	case *commands.GroupReceiveRequest:
		return &r.Claiming.Max
	}
	return nil
}

// yieldInParts yields a page of a follow, as several if it does not fit one message.
func yieldInParts(page *commands.EventPage, yield func(*commands.EventPage, error) bool) bool {
	// Escapes at most double a reply, so most pages need no encoding to be sure.
	if len(page.Events) <= 1 || 2*commands.SizeJSON(page) <= maxLineBytes.Bytes() || mcp.TextBytes(commands.AppendJSON(nil, page)) <= maxLineBytes.Bytes() {
		return yield(page, nil)
	}
	half := len(page.Events) / 2
	return yieldInParts(&commands.EventPage{Cut: page.Cut, Events: page.Events[:half], Next: page.Events[half-1].Sequence, HasMore: true}, yield) &&
		yieldInParts(&commands.EventPage{Cut: page.Cut, Events: page.Events[half:], Next: page.Next, HasMore: page.HasMore}, yield)
}
