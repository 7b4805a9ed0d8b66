package shard

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/model"
)

// pieceLen is the number of rows or columns that a worker takes at once: a whole panel for haar.
const pieceLen = 48

// builder makes tensors a slab of rows at a time. It multiplies in f64 and keeps slabs in f32.
type builder struct {
	ckpt    *model.Checkpoint
	basis   *haar.Transform
	slabLen int         // numbers in a slab, roughly
	workers [][]float64 // each one's scratch space
	slab    []float32
	encoded []byte

	blind  model.Range
	dealer Dealer
}

func (b *builder) build(ctx context.Context, r recipe, emit func([]byte) error) error {
	scale, err := b.normScale(r)
	if err != nil {
		return err
	}
	step := b.slabRows(r)
	for first := 0; first < r.Rows; first += step {
		b.slab = xslices.Resize(b.slab, min(step, r.Rows-first)*r.Cols)
		if err := b.load(ctx, r, first, scale); err != nil {
			return err
		}
		if r.Writes {
			if err := b.turnColumns(ctx, r); err != nil {
				return err
			}
		}
		if err := b.encode(ctx, r); err != nil {
			return err
		}
		if err := emit(b.encoded); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) normScale(r recipe) ([]float32, error) {
	scale := slices.Repeat([]float32{1}, r.Cols)
	if r.Norm == "" {
		return scale, nil
	}
	return scale, b.ckpt.Read(r.Norm, 0, scale)
}

func (b *builder) slabRows(r recipe) int {
	if r.Writes {
		return r.Rows / max(r.Experts, 1) // every row of Q' W depends on every row of W
	}
	unit := cmp.Or(r.Interleaved, pieceLen)
	return max(b.slabLen/r.Cols/unit, 1) * unit
}

// load fills the slab with the rows of W, or of W diag(scale) Q, from first on.
func (b *builder) load(ctx context.Context, r recipe, first int, scale []float32) error {
	return b.inPieces(ctx, len(b.slab)/r.Cols, func(from, to int, scratch *[]float64) error {
		piece := b.slab[from*r.Cols : to*r.Cols]
		if err := b.readRows(r, first+from, piece); err != nil {
			return err
		}
		if r.Scale != 0 {
			for i, v := range piece {
				piece[i] = float32(float64(v) * r.Scale)
			}
		}
		if !r.Reads {
			return nil
		}
		*scratch = xslices.Resize(*scratch, len(piece))
		wide := *scratch
		for at := 0; at < len(piece); at += r.Cols {
			for j, g := range scale {
				wide[at+j] = float64(piece[at+j]) * float64(g)
			}
		}
		b.basis.MulRight(wide)
		convert(piece, wide)
		return nil
	})
}

func (b *builder) readRows(r recipe, first int, dst []float32) error {
	switch {
	case r.constant != nil:
		copy(dst, r.constant[first*r.Cols:])
	case r.Source != "":
		return b.ckpt.Read(r.Source, int64(first)*int64(r.Cols), dst)
	default:
		clear(dst)
		for i := range len(dst) / r.Cols {
			dst[i*r.Cols+first+i] = 1
		}
	}
	return nil
}

// turnColumns multiplies the slab, which is a whole matrix, by Q' on the left.
func (b *builder) turnColumns(ctx context.Context, r recipe) error {
	rows := len(b.slab) / r.Cols
	return b.inPieces(ctx, r.Cols, func(from, to int, scratch *[]float64) error {
		width := to - from
		*scratch = xslices.Resize(*scratch, rows*width)
		wide := *scratch
		for i := range rows {
			convert(wide[i*width:][:width], b.slab[i*r.Cols+from:])
		}
		b.basis.MulLeftTransposed(wide)
		for i := range rows {
			convert(b.slab[i*r.Cols+from:][:width], wide[i*width:])
		}
		return nil
	})
}

func (b *builder) encode(ctx context.Context, r recipe) error {
	rows, rowBytes := len(b.slab)/r.Cols, r.info.Type.RowBytes(r.Cols)
	b.encoded = xslices.Resize(b.encoded, rows*rowBytes)
	return b.inPieces(ctx, rows, func(from, to int, _ *[]float64) error {
		for i := from; i < to; i++ {
			if err := encodeRow(r.info.Type, b.encoded[r.GGUFRow(i)*rowBytes:], b.slab[i*r.Cols:][:r.Cols]); err != nil {
				return err
			}
		}
		return nil
	})
}

// inPieces shares [0, count) among the workers.
func (b *builder) inPieces(ctx context.Context, count int, work func(from, to int, scratch *[]float64) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for i := range b.workers {
		group.Go(func() error {
			for ctx.Err() == nil {
				from := int(taken.Add(pieceLen)) - pieceLen
				if from >= count {
					return nil
				}
				if err := work(from, min(from+pieceLen, count), &b.workers[i]); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

func convert[To, From float32 | float64](dst []To, src []From) {
	for i, v := range src[:len(dst)] {
		dst[i] = To(v)
	}
}
