package entry

import (
	"context"
	"slices"

	"github.com/gimbal/gimbal/node/links"
)

// A passage takes a session's frames from the entry's stage round to its head: a *links.Passage, or a loop.
type passage interface {
	Send(frame links.Frame, x []float32) error
	Receive(ctx context.Context) (links.Frame, []float32, error)
	Waiting() int
	Upstream(cause error) error
	Close()
}

// A duplex does that for training, and brings gradients back: a *links.Duplex, or a duplexLoop.
type duplex interface {
	ExpectGradients(expect bool)
	KeepPrecision()
	SendStates(x []float32) error
	ReceiveStates(ctx context.Context, x []float32) error
	SendGradient(x []float32) error
	ReceiveGradient(ctx context.Context, x []float32) error
	Rotations() int
	Upstream(cause error) error
	Close()
}

// unlinked is what a ring of one stage has in place of links.
type unlinked struct{}

func (unlinked) Upstream(cause error) error { return cause }
func (unlinked) Rotations() int             { return 0 }
func (unlinked) Close()                     {}

// A loop is the passage of a ring of one stage, where a frame is back as soon as it is sent.
type loop struct {
	unlinked
	width  int
	frames []loopFrame
}

type loopFrame struct {
	links.Frame
	states []float32
}

func (l *loop) Send(frame links.Frame, x []float32) error {
	l.frames = append(l.frames, loopFrame{frame, slices.Clone(x[len(x)-int(frame.Keep)*l.width:])})
	return nil
}

func (l *loop) Receive(ctx context.Context) (links.Frame, []float32, error) {
	if len(l.frames) == 0 {
		<-ctx.Done()
		return links.Frame{}, nil, context.Cause(ctx)
	}
	first := l.frames[0]
	l.frames = slices.Delete(l.frames, 0, 1)
	return first.Frame, first.states, nil
}

func (l *loop) Waiting() int { return len(l.frames) }

// A duplexLoop is the duplex of a ring of one stage.
type duplexLoop struct {
	unlinked
	states, gradients chan []float32
}

// newDuplexLoop has room for all the batches that can be in flight, so no send waits.
func newDuplexLoop(batches int) *duplexLoop {
	return &duplexLoop{states: make(chan []float32, batches), gradients: make(chan []float32, batches)}
}

func (*duplexLoop) ExpectGradients(bool) {}
func (*duplexLoop) KeepPrecision()       {}

func (d *duplexLoop) SendStates(x []float32) error {
	d.states <- slices.Clone(x)
	return nil
}

func (d *duplexLoop) SendGradient(x []float32) error {
	d.gradients <- slices.Clone(x)
	return nil
}

func (d *duplexLoop) ReceiveStates(ctx context.Context, x []float32) error {
	return receiveRows(ctx, d.states, x)
}

func (d *duplexLoop) ReceiveGradient(ctx context.Context, x []float32) error {
	return receiveRows(ctx, d.gradients, x)
}

func receiveRows(ctx context.Context, from <-chan []float32, x []float32) error {
	select {
	case rows := <-from:
		copy(x, rows)
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
