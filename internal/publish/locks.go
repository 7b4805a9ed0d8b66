package publish

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/member/folder"
)

const (
	// Several invites may be written at once, and they take turns.
	lockPatience = 30 * time.Second
	// An update has much work to lose, so it outwaits an export.
	retakePatience = time.Hour
)

func (p *Publisher) lock(ctx context.Context, patience time.Duration) (err error) {
	p.locked, err = p.dir.Lock(ctx, patience)
	return err
}

func (p *Publisher) unlock() error {
	unlock := p.locked
	if p.locked = nil; unlock == nil {
		return nil
	}
	return unlock()
}

// retake locks the folder again, and reads what other commands have put in the book meanwhile.
func (p *Publisher) retake(ctx context.Context) error {
	if err := p.lock(ctx, retakePatience); err != nil {
		return err
	}
	b, err := p.readBook(&p.revoked)
	if err == nil {
		p.book = b
	}
	return err
}

// excludeUpdates takes the lock that an update keeps throughout. It needs the folder's.
func (p *Publisher) excludeUpdates(ctx context.Context) (unlock func() error, err error) {
	if unlock, err = p.dir.Guard(ctx, "update", 0); errors.Is(err, folder.ErrInUse) {
		err = fmt.Errorf("%s is %w, which is updating the model; wait for that to end, or stop it", p.dir, folder.ErrInUse)
	}
	return unlock, err
}
