package publish

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/transform"
)

// A source is an opened model.
type source struct {
	name       string
	origin     string // what to fetch it by again
	checkpoint *model.Checkpoint
	text       []byte
	codec      *text.Codec
	unapplied  []string  // sampling settings
	windows    [][]int32 // the calibration text
}

// openSource fetches no weights for a model that suits refuses. It may call that twice, first with only the config and the text.
func openSource(ctx context.Context, nameOrFolder string, progress Progress, suits func(*source) error) (*source, error) {
	s := &source{name: nameOrFolder, origin: nameOrFolder}
	dir, err := hub.Fetch(ctx, nameOrFolder, progress.report, func(dir string, config model.Config) error {
		s.checkpoint = &model.Checkpoint{Config: config}
		if err := s.readText(dir); err != nil {
			return err
		}
		return suits(s)
	})
	if err != nil {
		return nil, err
	}
	if _, ok := hub.Local(nameOrFolder); ok {
		// The manifest is public, and a path may say more than the publisher means to.
		s.origin, s.name = dir, filepath.Base(dir)
	}
	if s.checkpoint, err = model.Open(dir); err != nil {
		return nil, err
	}
	if err = s.readText(dir); err == nil {
		err = suits(s)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *source) readText(dir string) error {
	assets, err := text.ReadAssets(dir)
	if err == nil {
		s.unapplied = assets.Unapplied
		s.text, err = json.Marshal(assets)
	}
	if err == nil {
		s.codec, err = text.Load(s.text) // as clients will
	}
	return err
}

func (s *source) close() { _ = s.checkpoint.Close() }

func (o Options) warnOfUnapplied(s *source) {
	if o.Warn != nil && len(s.unapplied) > 0 {
		o.Warn("answers will be drawn without these of the model's sampling defaults, which are not supported or are out of range: " + strings.Join(s.unapplied, ", "))
	}
}

func (o Options) warnOfRequantising(source *model.Checkpoint) {
	if o.Warn != nil && len(source.Quantised) > 0 && o.Quant != model.F32 && o.Quant != model.F16 {
		o.Warn(fmt.Sprintf("this file is already quantised (%s). Publishing turns its weights and rounds them again, to %s, "+
			"so they are quantised twice and the losses add up. For the best answers, publish the f16 or bf16 original.",
			strings.Join(source.Quantised, ", "), o.Quant))
	}
}

// writeShard writes a stage's shard. For q4_0 it writes the q8_0 one, from which narrow starts.
// With the entry's, it deals new shares into the folders of the given seats.
func (s *source) writeShard(ctx context.Context, dir folder.Dir, d manifest.Description, stage int, seats []*founder, seed *transform.Secret, progress Progress) (manifest.Content, error) {
	spec, step := wideSpec(d, stage), fmt.Sprintf("writing stage %d", stage)
	if stage > 0 {
		seats = nil
	} else if len(seats) > 0 {
		step += " and dealing the shares"
	}
	basis := haar.New(transform.BasisSeed(*seed, stage), d.Config.Width)
	defer basis.Erase()
	return createFile(dir.Path(folder.Shard), func(w io.Writer) error {
		return withDealer(d, seats, seed, func(dealer shard.Dealer) error {
			return shard.WriteBlind(ctx, w, s.checkpoint, spec, basis, dealer, func(done, total int64) { progress.report(step, done, total) })
		})
	})
}

// wideSpec describes what writeShard writes.
func wideSpec(d manifest.Description, stage int) model.ShardSpec {
	spec := d.ShardSpec(stage)
	if spec.Quant == model.Q4_0 {
		spec.Quant = model.Q8_0
	}
	return spec
}

// createFile makes a new private file, and describes what has reached the disk.
func createFile(path string, write func(io.Writer) error) (manifest.Content, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return manifest.Content{}, err
	}
	defer func() { _ = file.Close() }()
	buffered := bufio.NewWriterSize(file, 1<<20)
	if err = write(buffered); err == nil {
		err = errors.Join(buffered.Flush(), file.Sync())
	}
	if err != nil {
		return manifest.Content{}, err
	}
	return manifest.Describe(io.NewSectionReader(file, 0, 1<<62))
}
