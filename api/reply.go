package api

import (
	"context"

	"github.com/keyload/keyload/commands"
)

// work runs a step whose memory is not yet in any account.
func (s *Service) work(ctx context.Context, step func() error) error {
	select {
	case s.slots <- struct{}{}:
	default:
		select {
		case s.slots <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-s.slots }()
	return step()
}

// build makes a reply, or an item of a stream, in the caller's encoding. No message gives no bytes.
func (r *Request) build(ctx context.Context, compose func() (commands.Message, error)) (encoded []byte, err error) {
	err = r.service.work(ctx, func() error {
		reply, err := compose()
		if err != nil || reply == nil {
			return err
		}
		if encoded, err = r.encode(reply); err == nil && !r.account.Fits(len(encoded)) {
			encoded, err = nil, Busy()
		}
		return err
	})
	return encoded, err
}

func (r *Request) encode(reply commands.Message) ([]byte, error) {
	if r.call.Encoding == commands.JSON {
		return commands.EncodeJSON(reply)
	}
	return reply.MarshalVT()
}
