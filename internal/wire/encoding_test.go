package wire_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

func TestAppendingToAPayloadChangesNoOtherField(t *testing.T) {
	delivery := &commands.EventDelivery{Event: &commands.Event{Set: "orders", Data: []byte(`1`), Headers: []byte(`{}`)}, Token: "token"}
	sent := &commands.EventDeliveries{Deliveries: []*commands.EventDelivery{delivery, delivery}}
	got := new(commands.EventDeliveries)
	if err := wire.DecodeCopy(wire.AppendMessage(nil, sent), got); err != nil {
		t.Fatal(err)
	}
	for _, d := range got.Deliveries {
		_, _ = append(d.Event.Data, "......"...), append(d.Event.Headers, "......"...)
	}
	if !proto.Equal(got, sent) {
		t.Errorf("got %v", got)
	}
}
