package calibrate

import (
	"context"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model/shard"
)

// batchRows is how many rows share one reading of L.
const batchRows = 96

// reaches are the levels at which a block's largest weight is tried. ggml always puts it at 8.
var reaches = [trials]float32{7, 7.35, 7.7, 8, 8.3, 8.6, 8.9, 9.3}

const trials = 8

// round works from the last column to the first. The cost |e L|^2 is a sum of squares, of which the k-th involves
// only the errors from column k on, so each weight is rounded to make its own square as small as it can.
func (m *moments) round(ctx context.Context, matrix *shard.Q4Matrix) error {
	return inParallel((matrix.Rows+batchRows-1)/batchRows, func(batch int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		first := batch * batchRows
		count := min(batchRows, matrix.Rows-first)
		// Each weight is replaced by its error once it is rounded.
		errs, carried := engine.NewDense(count, m.width), engine.NewDense(count, blockLen)
		for r := range count {
			matrix.Read(first+r, errs.Row(r))
		}
		for j := len(m.panels) - 1; j >= 0; j-- {
			panel, end := m.panels[j], (j+1)*blockLen
			if end < m.width {
				m.oneCore.Multiply(carried, errs.ColumnsFrom(end), rows(panel, blockLen, panel.Rows))
			}
			c := newCoupling(panel)
			for r := range count {
				weights := (*block)(errs.Row(r)[j*blockLen:])
				scale, levels := c.round(c.ideal(weights, (*block)(carried.Row(r))))
				if err := matrix.Store(first+r, j, scale, &levels); err != nil {
					return err
				}
				for k, level := range levels {
					weights[k] -= scale * float32(level)
				}
			}
		}
		return nil
	})
}

type block = [blockLen]float32

// A coupling is a block of L's diagonal.
type coupling struct {
	pivots block
	// shares[k][i] is how much of the error in column i is made up in column k, for i above k.
	shares [blockLen]block
}

func newCoupling(panel engine.Dense) (c coupling) {
	for k := range blockLen {
		c.pivots[k] = panel.Row(k)[k]
		for i := k + 1; i < blockLen; i++ {
			c.shares[k][i] = panel.Row(i)[k] / c.pivots[k]
		}
	}
	return c
}

// ideal returns the values that would best make up for the later blocks' errors, if they needed no rounding.
func (c *coupling) ideal(weights, carried *block) (ideal block) {
	var changes block
	for i := range changes {
		changes[i] = carried[i] / c.pivots[i]
	}
	for k := blockLen - 1; k >= 0; k-- {
		change, shares := changes[k], &c.shares[k]
		for i := blockLen - 1; i > k; i-- {
			change -= shares[i] * changes[i]
		}
		changes[k], ideal[k] = change, weights[k]+change
	}
	return ideal
}

// round rounds a block at each trial's scale, with feedback, and returns the cheapest.
func (c *coupling) round(ideal block) (scale float32, levels [blockLen]int8) {
	var scales, inverses, costs [trials]float32
	peak := shard.Peak(&ideal)
	for t, reach := range reaches {
		if scales[t] = float16.Fromfloat32(-peak / reach).Float32(); scales[t] != 0 {
			inverses[t] = 1 / scales[t]
		}
	}
	var tried, errs [blockLen][trials]float32
	for k := blockLen - 1; k >= 0; k-- {
		// Named sums stay in registers, where an array would not.
		v := ideal[k]
		t0, t1, t2, t3, t4, t5, t6, t7 := v, v, v, v, v, v, v, v
		shares := &c.shares[k]
		for i := blockLen - 1; i > k; i-- {
			s, e := shares[i], &errs[i]
			t0, t1, t2, t3 = t0+s*e[0], t1+s*e[1], t2+s*e[2], t3+s*e[3]
			t4, t5, t6, t7 = t4+s*e[4], t5+s*e[5], t6+s*e[6], t7+s*e[7]
		}
		for t, target := range &[trials]float32{t0, t1, t2, t3, t4, t5, t6, t7} {
			level := nearestLevel(target * inverses[t])
			miss := (target - level*scales[t]) * c.pivots[k]
			tried[k][t], errs[k][t], costs[t] = level, v-level*scales[t], costs[t]+miss*miss
		}
	}
	best := 0
	for t, cost := range costs {
		if cost < costs[best] {
			best = t
		}
	}
	for k := range levels {
		levels[k] = int8(tried[k][best])
	}
	return scales[best], levels
}

// nearestLevel rounds to a whole number from -8 to 7.
func nearestLevel(x float32) float32 {
	const coarse = 3 << 22 // Floats of this size are one apart.
	switch x = float32(x+coarse) - coarse; {
	case x < -8:
		return -8
	case x > 7:
		return 7
	}
	return x
}
