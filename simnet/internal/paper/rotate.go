package paper

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/cputime"
	"github.com/gimbal/gimbal/simnet/internal/dense"
	"github.com/gimbal/gimbal/transform"
)

// rotated is a link after many rotations, with the mean cost of one for both ends together.
type rotated struct {
	bridge dense.Matrix
	cpu    time.Duration
	bytes  int
}

// rotate runs the nodes' own state machine on the link between two copies, without a network or a disk.
// It uses up the copies' ports.
func rotate(ctx context.Context, lab *attack.Lab, from, to *attack.Copy, rotations int) (r rotated, err error) {
	save := func(transform.End) error { return nil }
	ends := [2]*transform.Link{
		transform.Resume(from.End(transform.Out), rand.Reader, save),
		transform.Resume(to.End(transform.In), rand.Reader, save),
	}
	// The nodes may have stopped in mid-rotation.
	if _, err := converse(ends, 1, ends[1].Ask()); err != nil {
		return r, err
	}
	began, first := cputime.Used(), ends[0].End().Rotations
	for done := range rotations {
		offer, err := ends[0].Start()
		if err := errors.Join(err, ctx.Err()); err != nil {
			return r, err
		}
		if r.bytes, err = converse(ends, 0, offer); err != nil {
			return r, err
		}
		lab.Progress("rotating ports", int64(done+1), int64(rotations))
	}
	r.cpu = (cputime.Used() - began) / time.Duration(rotations)
	out, in := ends[0].End(), ends[1].End()
	if out.Current.ID != in.Current.ID || out.Rotations != first+uint64(rotations) {
		return r, errors.New("the link did not rotate as often as it was asked to")
	}
	r.bridge = dense.Mul(dense.Of(lab.Config.Width, out.Current.Port.Matrix()), dense.Of(lab.Config.Width, in.Current.Port.Matrix()))
	return r, nil
}

// converse delivers one end's message and all that follow from it, and returns their size.
func converse(ends [2]*transform.Link, sender int, message transform.Message) (bytes int, err error) {
	encoded, err := json.Marshal(message)
	if err != nil {
		return 0, err
	}
	receiver := ends[1-sender]
	result, err := receiver.Receive(message)
	replies := []*transform.Message{result.Reply}
	if work := receiver.Work(); err == nil && work != nil {
		work.Run()
		result, err = receiver.Finish(work)
		replies = append(replies, result.Reply)
	}
	bytes = len(encoded) + len(message.Vectors)
	for _, reply := range replies {
		if err == nil && reply != nil {
			var more int
			more, err = converse(ends, 1-sender, *reply)
			bytes += more
		}
	}
	return bytes, err
}
