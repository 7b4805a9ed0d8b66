// Package draft runs a small public model whole on an entry, to guess the tokens of the model that the ring serves.
package draft

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/model/text"
)

// cacheBytes bounds the caches of all sessions. One that finds no room goes without a draft model.
const cacheBytes = 512 << 20

// A Model is safe for concurrent use.
type Model struct {
	stage  *stage.Stage
	config model.Config
	vocab  int // of the tokens that both models have
}

// Open fetches a model, checks that it shares the tokenizer in an entry's folder, and loads it in q8_0.
func Open(ctx context.Context, name string, dir folder.Dir, target *revision.Revision, pool *engine.Pool, log *slog.Logger, progress func(done, total int64)) (_ *Model, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("--draft: %w", err)
		}
	}()
	source, err := hub.Fetch(ctx, name, func(step string, done, total int64) {
		if !strings.HasPrefix(step, "downloading") {
			log.Warn("--draft: " + step)
		} else if progress != nil {
			progress(done, total)
		}
	}, func(source string, _ model.Config) error { return checkTokenizer(source, dir, target) })
	if err != nil {
		return nil, err
	}
	checkpoint, err := model.Open(source)
	if err != nil {
		return nil, err
	}
	defer func() { _ = checkpoint.Close() }()
	c := checkpoint.Config
	m := &Model{config: c, vocab: min(c.Vocab, target.Config.Vocab)}
	if err := checkTokenizer(source, dir, target); err != nil {
		return nil, err
	}
	layers := model.Range{End: c.Layers}
	whole, err := load(ctx, checkpoint, layers, dir.Path(folder.Draft), pool)
	if err != nil {
		return nil, err
	}
	m.stage, err = stage.New(whole, c, 0, int(cacheBytes/engine.CacheBytesPerToken(c, layers, model.Q8_0)))
	return m, err
}

// checkTokenizer allows a few tokens to differ, as the special ones do within a family.
func checkTokenizer(source string, dir folder.Dir, target *revision.Revision) error {
	a, errA := text.Open(source)
	b, errB := dir.CodecOf(target)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	differ := 0
	for id := range int32(b.Size()) {
		if a.Piece(id) != b.Piece(id) {
			differ++
		}
	}
	if differ > b.Size()/50 {
		return errors.New("its tokenizer is not the served model's; choose a smaller model of the same family")
	}
	return nil
}

// load goes through a shard at path, which it removes.
func load(ctx context.Context, checkpoint *model.Checkpoint, layers model.Range, path string, pool *engine.Pool) (*engine.Stage, error) {
	defer func() { _ = os.Remove(path) }()
	if err := shard.WriteWhole(ctx, path, checkpoint, model.Q8_0, nil); err != nil {
		return nil, err
	}
	return engine.Open(path, checkpoint.Config, layers, model.Q8_0, pool)
}

// Close frees the weights.
func (m *Model) Close() { m.stage.Close() }
