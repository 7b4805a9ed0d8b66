package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gimbal/gimbal/internal/compute/calibrate"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
)

// prepareCalibration finds a fault in the text before the long work.
func (s *source) prepareCalibration(o Options) (err error) {
	if o.Quant != model.Q4_0 {
		if o.Calibration != "" {
			return fmt.Errorf("--calibration is only for --quant q4_0; %s needs none", o.Quant)
		}
		return nil
	}
	passage := calibrate.DefaultText
	if o.Calibration != "" {
		passage, err = calibrate.ReadText(o.Calibration)
	}
	if err == nil {
		s.windows, err = calibrate.Windows(s.codec, s.checkpoint.Config, passage)
	}
	if err != nil {
		return fmt.Errorf("--calibration: %w", err)
	}
	return nil
}

// narrow replaces the founders' q8_0 shards by q4_0 ones, in their folders and in stages, if the ring calls for that.
func (s *source) narrow(ctx context.Context, r ring, stages []manifest.Stage, progress Progress) error {
	if r.Quant != model.Q4_0 {
		return nil
	}
	run := calibrate.New(r.Config, s.windows, r.pool)
	for stage, f := range r.founders[:len(stages)] {
		path, wide := f.dir.Path(folder.Shard), r.shard(stage)
		wide.Path += ".q8_0"
		if err := os.Rename(path, wide.Path); err != nil {
			return err
		}
		var err error
		stages[stage].Shard, err = createFile(path, func(w io.Writer) error {
			return run.Requantise(ctx, w, wide, func(done, total int64) {
				progress.report(fmt.Sprintf("calibrating stage %d", stage), done, total)
			})
		})
		if err != nil {
			return err
		}
		if err := errors.Join(os.Remove(wide.Path), r.cross(stage, run.States)); err != nil {
			return err
		}
	}
	return nil
}
