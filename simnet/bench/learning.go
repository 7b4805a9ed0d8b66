package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/node"
)

// keptDrafter is where a publication's drafter is kept. The publication itself never runs.
func keptDrafter(published string) string { return published + ".drafter" }

func (r *ring) drafterPath() string { return folder.Dir(r.dir(swarm.Name(0, 1))).Path(folder.Drafter) }

// copyDrafter does nothing if none has been learnt.
func copyDrafter(from, to string) error {
	data, err := os.ReadFile(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.Write(to, data, 0o600)
}

// learn has an entry go on learning until the budget is spent, and keeps its drafter even if it is interrupted. Call it before
// a row starts anything. No other ring learns, so none disturbs a timing.
func (b *bench) learn(ctx context.Context) (err error) {
	if b.Learn == 0 || b.learnt {
		return nil
	}
	defer func() { err = errors.Join(err, b.opened.Unwind()) }()
	r, err := b.startRing(ctx, setup{drafter: true, learn: b.Learn})
	if err != nil {
		return err
	}
	var now node.DrafterStatus
	for err == nil && !now.Finished {
		before := now
		err = r.await(ctx, swarm.Name(0, 1), func(s node.Status) bool {
			if s.Drafter != nil {
				now = *s.Drafter
			}
			return now != before
		})
		done := max(float64(now.Tokens)/float64(max(now.MaxTokens, 1)), now.Seconds/b.Learn.Seconds())
		b.progress("the entry is learning to guess", min(int(100*done), 99), 100)
	}
	b.learnt = true
	return errors.Join(err, copyDrafter(r.drafterPath(), keptDrafter(r.published)))
}

// drafterNote says what the ring's entry guesses with.
func (r *ring) drafterNote(ctx context.Context) (note string, err error) {
	err = r.await(ctx, swarm.Name(0, 1), func(s node.Status) bool {
		if d := s.Drafter; d != nil {
			if note = fmt.Sprintf("the entry learnt from %d tokens in %s", d.Tokens, time.Duration(d.Seconds)*time.Second); !d.Ready {
				note += ", and has no drafter"
			}
		}
		return s.Serving
	})
	return note, err
}
