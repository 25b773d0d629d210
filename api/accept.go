package api

import (
	"bytes"
	"context"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/wire"
)

const (
	// maxParts is more objects and list items than any valid request has outside its payloads.
	// Two bytes of input can decode to a hundred times as many, so they are counted first.
	maxParts = 32 << 10
	// smallBody cannot hold more than maxParts.
	smallBody = 2 * maxParts
)

// TooLarge is the answer to a request that a protocol will not read to its end.
func TooLarge() *commands.Problem {
	return commands.BudgetExceeded.Errorf("the request is larger than %d bytes; split it into several", commands.MaxCommandBytes)
}

// Malformed is the answer to bytes that are not the protobuf message that was due.
func Malformed(message protoreflect.MessageDescriptor) *commands.Problem {
	return commands.Validation.Errorf("the request is not a %s; use the .proto files of this server's version", message.FullName())
}

// Accept decodes and checks a call, and fills in what the node supplies.
func (s *Service) Accept(call Call) (*Request, error) {
	r := &Request{
		service: s, account: call.Caller.Account, started: time.Now(),
		call: fsm.Call{Op: call.Op, Request: call.Op.NewRequest(), KeyID: call.Caller.KeyID, Encoding: call.Encoding},
	}
	var err error
	if len(call.Body) <= smallBody {
		err = r.decode(call.Body)
	} else {
		err = s.work(context.Background(), func() error { return r.decodeLarge(call.Body) })
	}
	// INVARIANT(newer-request-stays-out): Nothing that an older member would misread reaches the log.
	if err == nil {
		err = r.checkVersion()
	}
	if err != nil {
		_, err = r.finish(nil, err)
		return nil, err
	}
	meta := r.call.Request.GetMeta()
	if meta.Tenant == "" && !call.Op.Admin {
		meta.Tenant = call.Caller.Tenant
	}
	if meta.CommandId == "" && call.Op.Kind == commands.KindWrite {
		r.makeUpID()
	}
	return r, nil
}

func (r *Request) decode(body []byte) error {
	request := r.call.Request
	switch {
	case len(body) == 0:
	case r.call.Encoding == wire.JSON:
		if err := commands.DecodeJSON(body, request); err != nil {
			return err
		}
	case request.UnmarshalVTUnsafe(body) != nil:
		return Malformed(r.call.Op.Method.Input())
	}
	return r.call.Op.Check(request)
}

func (r *Request) decodeLarge(body []byte) error {
	var parts int
	if message := r.call.Op.Method.Input(); r.call.Encoding == wire.JSON {
		parts = jsonParts(body)
	} else if !countFields(body, message, &parts) {
		return Malformed(message)
	}
	if parts > maxParts {
		return commands.BudgetExceeded.Errorf("the request has far more items than its limits allow; split it into several")
	}
	return r.decode(body)
}

// countFields counts to a little past maxParts, and reports whether it met no fault.
func countFields(body []byte, message protoreflect.MessageDescriptor, parts *int) bool {
	for len(body) > 0 && *parts <= maxParts {
		number, kind, size := protowire.ConsumeField(body)
		if size < 0 {
			return false
		}
		*parts++
		if field := message.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(body)
			value, _ := protowire.ConsumeBytes(body[tag:])
			switch {
			case field.Message() != nil && !countFields(value, field.Message(), parts):
				return false
			case field.IsList() && field.Kind() == protoreflect.Uint64Kind:
				*parts += len(value) // Packed.
			}
		}
		body = body[size:]
	}
	return true
}

// payloadFields are the names of the requests' fields that hold one value of a caller's own JSON.
var payloadFields = map[string]bool{"data": true, "headers": true, "state": true, "value": true, "from": true, "before": true}

// jsonParts counts list items, up to the first fault or a little past maxParts.
func jsonParts(body []byte) (parts int) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true))
	for parts <= maxParts {
		within, read := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		switch {
		case err != nil:
			return parts
		case within == '[':
			parts++
		case within == '{' && read%2 == 0 && token.Kind() == '"' && payloadFields[token.String()]:
			if _, err := decoder.ReadValue(); err != nil {
				return parts
			}
		}
	}
	return parts
}
