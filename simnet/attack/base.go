package attack

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

// NoBase is the Options.Base of an attacker with no public base model.
const NoBase = "none"

// A publicBase is the model from which the published one was fine-tuned.
type publicBase struct {
	checkpoint *model.Checkpoint
	shards     map[model.Range]*attacker.Shard
}

// findBase gives the lab the base that is named. With no name it may guess one, which need not exist.
func (s *Scenario) findBase(ctx context.Context, name string, guess bool) error {
	if name = strings.TrimSpace(name); strings.EqualFold(name, NoBase) {
		return nil
	} else if name != "" {
		return s.openBase(ctx, name)
	}
	if name, ok := strings.CutSuffix(s.options.Model, "-Instruct"); ok && guess {
		if err := s.openBase(ctx, name); err != nil {
			s.options.Progress(fmt.Sprintf("going on with no base model (%v)", err), 0, 0)
		}
	}
	return ctx.Err()
}

func (s *Scenario) openBase(ctx context.Context, name string) error {
	defer s.pauseClocks()()
	dir, err := hub.Fetch(ctx, name, s.options.Progress)
	if err != nil {
		return fmt.Errorf("--base: %w", err)
	}
	checkpoint, err := model.Open(dir)
	if err != nil {
		return fmt.Errorf("--base: %w", err)
	}
	if have, want := checkpoint.Config, s.Lab.Config; have.Width != want.Width || have.Layers != want.Layers || have.FFN != want.FFN ||
		have.Vocab != want.Vocab || have.Heads != want.Heads || have.KVHeads != want.KVHeads || have.HeadDim != want.HeadDim {
		return errors.Join(fmt.Errorf("%s has another shape: %w", name, attacker.ErrNoBase), checkpoint.Close())
	}
	s.base, s.Lab.Base = publicBase{checkpoint, map[model.Range]*attacker.Shard{}}, name
	return nil
}

// public implements Lab.Public.
func (s *Scenario) public(ctx context.Context, layers model.Range) (*attacker.Shard, error) {
	if s.base.checkpoint == nil {
		return nil, attacker.ErrNoBase
	}
	if cut := s.base.shards[layers]; cut != nil {
		return cut, nil
	}
	defer s.pauseClocks()()
	file, err := os.CreateTemp("", "simnet-base-")
	if err != nil {
		return nil, err
	}
	s.temporary = append(s.temporary, file.Name())
	c, buffered := s.base.checkpoint.Config, bufio.NewWriterSize(file, 1<<20)
	// The basis is no secret. It evens out the sizes of a state's values, which q8_0 needs.
	err = shard.Write(ctx, buffered, s.base.checkpoint, layers, haar.New([32]byte{1}, c.Width), model.Q8_0,
		func(done, total int64) { s.options.Progress("loading the base model", done, total) })
	if err := errors.Join(err, buffered.Flush(), file.Close()); err != nil {
		return nil, err
	}
	cut, err := attacker.OpenShard(file.Name(), c, layers, model.Q8_0, s.Lab.Pool)
	if err == nil {
		s.base.shards[layers] = cut
	}
	return cut, err
}

func (b publicBase) close() error {
	for _, cut := range b.shards {
		cut.Engine.Close()
	}
	if b.checkpoint == nil {
		return nil
	}
	return b.checkpoint.Close()
}
