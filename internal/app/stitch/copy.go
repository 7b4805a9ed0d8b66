// Package stitch plays a thief in the demo: it copies the folders of running peers, and runs the copies as one model.
package stitch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/portstore"
)

const retryPause = 150 * time.Millisecond

// A Victim is the holder of one stage on a route.
type Victim struct {
	Dir folder.Dir
	// Link leads to the next victim.
	Link transform.LinkID
	// Hurry asks for that link's next rotation, so that the thief need not wait a whole period.
	Hurry func()
}

// A PortPair is the copies of a link's two ends. It gives the bridge only if their epochs are the same.
type PortPair struct{ Out, In transform.Epoch }

// Together copies the two ends of each link within one epoch.
func Together(ctx context.Context, route []Victim) ([]PortPair, error) {
	if len(route) == 1 { // A ring of one stage has no link.
		return nil, nil
	}
	pairs := make([]PortPair, len(route))
	for i, from := range route {
		err := retry(ctx, func() error {
			out, outErr := readEnd(from.Dir, from.Link)
			in, inErr := readEnd(route[(i+1)%len(route)].Dir, from.Link)
			if err := errors.Join(outErr, inErr); err != nil {
				return err
			}
			for _, epoch := range in.Epochs() {
				if epoch.ID == out.Current.ID {
					pairs[i] = PortPair{Out: out.Current, In: epoch}
					return nil
				}
			}
			return errors.New("a link rotates faster than its ends can be copied")
		})
		if err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

// Apart copies one stage after another, each once its links have left every epoch that is in an earlier copy.
func Apart(ctx context.Context, route []Victim, copied func(stage int)) ([]PortPair, error) {
	outs, ins := make([]transform.End, len(route)), make([]transform.End, len(route)) // by link
	for stage, victim := range route {
		before := (stage + len(route) - 1) % len(route)
		err := retry(ctx, func() (err error) {
			if ins[before], err = readEnd(victim.Dir, route[before].Link); err != nil {
				return err
			}
			if outs[stage], err = readEnd(victim.Dir, victim.Link); err != nil {
				return err
			}
			return errors.Join(route[before].awaitNewEpoch(outs[before], ins[before]), victim.awaitNewEpoch(ins[stage], outs[stage]))
		})
		if err != nil {
			return nil, err
		}
		copied(stage)
	}
	pairs := make([]PortPair, len(route))
	for i := range pairs {
		pairs[i] = PortPair{Out: outs[i].Current, In: ins[i].Current}
	}
	return pairs, nil
}

// awaitNewEpoch asks for a rotation and fails, until the later copy of the link shares no epoch with the earlier one, if there is one.
func (v Victim) awaitNewEpoch(earlier, later transform.End) error {
	if earlier.Erased() || later.Rotations >= earlier.Rotations+uint64(len(earlier.Epochs())) {
		return nil
	}
	v.Hurry()
	return errors.New("a link has not rotated")
}

// readEnd can fail merely because the peer was replacing a file.
func readEnd(dir folder.Dir, link transform.LinkID) (transform.End, error) {
	contents, err := portstore.Read(dir.Path(folder.Links))
	for _, record := range contents.Records {
		if record.End.Link == link && !record.End.Erased() {
			return record.End, nil
		}
	}
	return transform.End{}, errors.Join(fmt.Errorf("%s lacks a link of the route", dir), err)
}

func retry(ctx context.Context, attempt func() error) error {
	for {
		if err := attempt(); err == nil {
			return nil
		} else if !backoff.Sleep(ctx, retryPause, nil) {
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}
