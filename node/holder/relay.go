package holder

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
)

// A relay takes one session's frames through the holder's stage.
type relay struct {
	*Holder
	entry   peer.ID
	prices  manifest.Prices
	session links.Session
	slot    *stage.Slot
	passage *links.Passage
	// skipped is where the last frame ended that was not computed.
	skipped int
}

func (r *relay) run(ctx context.Context, key []byte) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := time.AfterFunc(control.SessionIdle, func() { cancel(errIdle) })
	defer idle.Stop()
	sealer, m := links.Sealer{Key: key}, r.Self.Manifest
	for {
		frame, x, err := r.passage.Receive(ctx)
		if err != nil {
			return err
		}
		idle.Reset(control.SessionIdle)
		task, ok := sealer.Break(&frame)
		switch {
		case !ok:
			return r.passage.Upstream(errors.New("a frame came that the entry did not order"))
		case task&links.Skip == 0:
			err = r.compute(frame, x)
		default:
			x, err = r.skip(frame, x, task)
		}
		switch {
		case err != nil:
			return err
		case task&links.Withhold != 0:
			x = nil
		case r.Self.Stage == len(m.Stages)-1:
			x = x[len(x)-int(frame.Keep)*m.Config.Width:]
		}
		if err := r.passage.Send(frame, x); err != nil {
			return err
		}
	}
}

func (r *relay) compute(frame links.Frame, x []float32) error {
	position, tokens := int(frame.Position), int(frame.Tokens)
	if err := r.slot.Plan(position, tokens, frame.Growth); err != nil || len(x) != tokens*r.Self.Manifest.Config.Width {
		return r.passage.Upstream(errors.Join(errMisfit, err))
	}
	if err := r.earn(r.entry, r.prices, tokens); err != nil {
		return err
	}
	if r.WrapForward == nil { // A wrapper may read every state.
		if r.Self.Stage == len(r.Self.Manifest.Stages)-1 {
			r.slot.WantLast(int(frame.Keep))
		}
		return r.slot.Run(x)
	}
	return r.WrapForward(Frame{Session: r.session, Position: position, Growth: frame.Growth, States: x, Next: r.passage.Next()}, func() error { return r.slot.Run(x) })
}

// skip returns the outputs to replay, if any. That earns nothing, so a session may skip each token only once.
func (r *relay) skip(frame links.Frame, x []float32, task links.Task) ([]float32, error) {
	position, tokens := int(frame.Position), int(frame.Tokens)
	if len(x) > 0 || position < r.skipped || position > r.slot.Len()-tokens {
		return nil, r.passage.Upstream(errMisfit)
	}
	r.skipped = position + tokens
	if err := r.mayServe(r.entry); err != nil || task&links.Withhold != 0 {
		return nil, err
	}
	return r.slot.Replay(position, tokens)
}
