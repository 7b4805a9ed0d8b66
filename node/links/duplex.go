package links

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gimbal/gimbal/transform"
)

// A Duplex is a training session's way through this peer: states go forwards, and their gradients come back.
// One goroutine may use its in side, and another its out side.
//
// Both ends of a link keep the port that a frame crossed until its gradient has, so a link rotates as it does under any session.
type Duplex struct {
	*Passage
	// returns says that the states about to cross will have gradients.
	returns bool
	// The ports of the frames that await their gradients, oldest first.
	pinnedIn, pinnedOut []*port
}

// OpenDuplex is Open for a session with so many batches in flight, each of up to so many rows.
func (l *Links) OpenDuplex(session Session, in, out transform.LinkID, batches, rows int) (*Duplex, error) {
	frames := batches * ((rows + maxFrameTokens - 1) / maxFrameTokens)
	p, err := l.open(&Passage{session: session, arrivals: make(chan arrival, frames), gradients: make(chan arrival, frames)}, in, out)
	return &Duplex{Passage: p}, err
}

// ExpectGradients says whether the states about to cross will have gradients. Call it between minibatches.
func (d *Duplex) ExpectGradients(expect bool) { d.returns = expect }

// KeepPrecision sends states in at least 16 bits, whatever --wire says, so that audits can compare their gradients.
func (d *Duplex) KeepPrecision() { d.format = min(d.format, rowsScaledF16) }

func (d *Duplex) eachFrame(x []float32, do func(frame Frame, rows []float32) error) error {
	for rows := range slices.Chunk(x, maxFrameTokens*d.path.width) {
		if err := do(Frame{Run: Run{Tokens: uint32(len(rows) / d.path.width)}}, rows); err != nil {
			return err
		}
	}
	return nil
}

// fill decodes a frame that must have just so many rows.
func (d *Duplex) fill(rows []float32, a arrival) error {
	defer a.packet.Release()
	if n, err := a.header.Format.countRows(a.packet.Body, d.path.width); err != nil || n*d.path.width != len(rows) {
		return errors.Join(errors.New("a frame came that the entry did not order"), err)
	}
	return a.header.Format.decode(rows, a.packet.Body, d.path.width)
}

// ReceiveStates fills x with the next batch, in this stage's basis.
func (d *Duplex) ReceiveStates(ctx context.Context, x []float32) error {
	return d.eachFrame(x, func(_ Frame, rows []float32) error {
		a, err := d.await(ctx, d.arrivals)
		if err != nil {
			return err
		}
		if d.returns {
			d.pinnedIn = append(d.pinnedIn, a.port)
		} else {
			defer a.port.release()
		}
		if err := d.fill(rows, a); err != nil {
			return d.Upstream(err)
		}
		a.port.Apply(d.path.pool, rows, rows)
		return nil
	})
}

// SendStates passes a batch to the next stage, and overwrites x.
func (d *Duplex) SendStates(x []float32) error {
	return d.eachFrame(x, func(frame Frame, rows []float32) error {
		return d.send(frame, rows, func(used *port) {
			if d.returns {
				used.users.Add(1)
				d.pinnedOut = append(d.pinnedOut, used)
			}
		})
	})
}

// ReceiveGradient fills x with the gradient of the oldest batch that was sent and has had none. Rows that are not
// finite come as NaN, and the session goes on.
func (d *Duplex) ReceiveGradient(ctx context.Context, x []float32) error {
	return d.eachFrame(x, func(_ Frame, rows []float32) error {
		a, err := d.await(ctx, d.gradients)
		if err != nil {
			return err
		}
		switch port, err := d.pinnedOut[0], d.fill(rows, a); {
		case errors.Is(err, ErrNotFinite):
			for i := range rows {
				rows[i] = float32(math.NaN())
			}
		case err != nil:
			return d.downstream(err)
		case a.header.Epoch != port.epoch:
			return d.downstream(errors.New("a gradient names another epoch than its states did"))
		default:
			port.ApplyBack(d.path.pool, rows, rows)
		}
		d.pinnedOut = unpin(d.pinnedOut)
		return nil
	})
}

// SendGradient passes back the gradient of the oldest batch that was received and has had none. It overwrites x.
func (d *Duplex) SendGradient(x []float32) error {
	format := min(d.path.format, rowsScaledF16) // Eight bits would drown a gradient's small values.
	return d.eachFrame(x, func(frame Frame, rows []float32) error {
		port := d.pinnedIn[0]
		port.ApplyBack(d.path.pool, rows, rows)
		d.write(d.in, kindGradient, frameHeader{Epoch: port.epoch, Frame: frame, Format: format}, rows)
		d.pinnedIn = unpin(d.pinnedIn)
		return nil
	})
}

func unpin(pinned []*port) []*port {
	pinned[0].release()
	return slices.Delete(pinned, 0, 1)
}

// Close lets go of the ports too. Call it once, when neither side is in use.
func (d *Duplex) Close() {
	d.Passage.Close()
	for _, port := range slices.Concat(d.pinnedIn, d.pinnedOut) {
		port.release()
	}
}
