package report

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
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
func rotate(ctx context.Context, lab *attacker.Lab, from, to *attacker.Copy, rotations int) (r rotated, err error) {
	save := func(transform.End) error { return nil }
	ends := [2]*transform.Link{
		transform.Resume(from.Ends[transform.Out], rand.Reader, save),
		transform.Resume(to.Ends[transform.In], rand.Reader, save),
	}
	// The nodes may have stopped in mid-rotation.
	if _, err := exchange(ends, 1, ends[1].Ask()); err != nil {
		return r, err
	}
	began, first := attack.CPUTime(), ends[0].End().Rotations
	for done := range rotations {
		offer, err := ends[0].Start()
		if err := errors.Join(err, ctx.Err()); err != nil {
			return r, err
		}
		if r.bytes, err = exchange(ends, 0, offer); err != nil {
			return r, err
		}
		lab.Progress("rotating ports", int64(done+1), int64(rotations))
	}
	r.cpu = (attack.CPUTime() - began) / time.Duration(rotations)
	out, in := ends[0].End(), ends[1].End()
	if out.Current.ID != in.Current.ID || out.Rotations != first+uint64(rotations) {
		return r, errors.New("the link did not rotate as often as it was asked to")
	}
	r.bridge = dense.Mul(dense.Of(lab.Config.Width, out.Current.Port.Matrix()), dense.Of(lab.Config.Width, in.Current.Port.Matrix()))
	return r, nil
}

// exchange delivers one end's message and all that follow from it, and returns their size.
// When none is on its way, the ends do their work, side by side as two peers would.
func exchange(ends [2]*transform.Link, sender int, first transform.Message) (bytes int, err error) {
	type letter struct {
		to int
		transform.Message
	}
	post := []letter{{1 - sender, first}}
	reply := func(from int, result transform.Result) {
		if result.Reply != nil {
			post = append(post, letter{1 - from, *result.Reply})
		}
	}
	for ; len(post) > 0; post = post[1:] {
		next := post[0]
		encoded, errEncode := json.Marshal(next.Message)
		result, err := ends[next.to].Receive(next.Message)
		if err := errors.Join(errEncode, err); err != nil {
			return 0, err
		}
		bytes += len(encoded) + len(next.Vectors)
		if reply(next.to, result); len(post) > 1 {
			continue
		}
		for end, work := range workTogether(ends) {
			if result, err = ends[end].Finish(work); err != nil {
				return 0, err
			}
			reply(end, result)
		}
	}
	return bytes, nil
}

// workTogether runs the work that the ends need, and returns it by end.
func workTogether(ends [2]*transform.Link) map[int]*transform.Work {
	var running sync.WaitGroup
	defer running.Wait()
	works := map[int]*transform.Work{}
	for end, link := range ends {
		if work := link.Work(); work != nil {
			works[end] = work
			running.Go(work.Run)
		}
	}
	return works
}
