package api

import "context"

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

// build makes a reply, or an item of a stream, if it fits the caller's account.
func (r *Request) build(ctx context.Context, compose func() ([]byte, error)) (encoded []byte, err error) {
	err = r.service.work(ctx, func() error {
		if encoded, err = compose(); encoded != nil && !r.account.Fits(len(encoded)) {
			encoded, err = nil, Busy()
		}
		return err
	})
	return encoded, err
}
