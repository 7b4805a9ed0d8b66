package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// takeStacks finds the experts' tensors among a safetensors checkpoint's, and removes them from unexpected. They come in three layouts:
//
//   - a tensor for each expert and projection, such as experts.0.gate_proj.weight;
//   - transformers 5's stacks, experts.down_proj and experts.gate_up_proj, in which each expert has its gate and then its up;
//   - gpt-oss's stacks, in which the rows of gate and up alternate, and each matrix is transposed unless it is in MXFP4.
func (c *Checkpoint) takeStacks(unexpected map[string]stored) error {
	files := stackFiles{maps.Clone(unexpected), unexpected, c.Config.family().alternatesExperts}
	for _, t := range c.Config.Tensors() {
		if t.Experts == 0 {
			continue
		}
		layer, name, _ := strings.Cut(c.Config.family().names.of(t), "experts.")
		stack, err := files.take(t, layer+"experts.", name)
		if err != nil {
			return err
		}
		if stack.format.BlockLen() > 1 && !slices.Contains(c.Quantised, stack.format.String()) {
			c.Quantised = append(c.Quantised, stack.format.String())
		}
		c.tensors[t.Name] = stack
	}
	return nil
}

type stackFiles struct {
	all, unexpected map[string]stored
	alternate       bool
}

func (f stackFiles) has(name string) bool { return f.all[name].data != nil }

func (f stackFiles) get(name string, shape ...int) (stored, error) {
	if !f.has(name) {
		return stored{}, missingTensor(name)
	}
	delete(f.unexpected, name)
	return f.all[name], f.all[name].check(Weight{Name: name, Shape: shape})
}

// take has the name of one expert's tensor, such as up_proj.weight.
func (f stackFiles) take(t Tensor, prefix, name string) (stored, error) {
	if f.has(prefix + "0." + name) {
		return f.join(t, prefix, name)
	}
	projection, suffix, _ := strings.Cut(name, ".")
	rows, halves, half := t.Rows/t.Experts, 1, 0
	if projection != "down_proj" {
		halves, half = 2, strings.Count(projection, "up")
		projection = "gate_up_proj"
	}
	var whole stored
	var err error
	switch name = prefix + projection; {
	case suffix == "bias":
		whole, err = f.get(name+"_bias", t.Experts, halves*rows)
	case f.has(name + "_blocks"):
		whole, err = f.mxfp4(name, t.Experts, halves*rows, t.Cols)
	case f.alternate:
		whole, err = f.get(name, t.Experts, t.Cols, halves*rows)
		whole = whole.transposed(t.Cols, halves*rows)
	default:
		whole, err = f.get(name, t.Experts, halves*rows, t.Cols)
	}
	if f.alternate {
		return whole.alternateRows(t, half, halves), err
	}
	return whole.partOfEachExpert(t, half, halves), err
}

// join stacks a tensor of each expert.
func (f stackFiles) join(t Tensor, prefix, name string) (stored, error) {
	parts := make([]stored, t.Experts)
	for expert := range parts {
		var err error
		if parts[expert], err = f.get(fmt.Sprintf("%s%d.%s", prefix, expert, name), t.Rows/t.Experts, t.Cols); err != nil {
			return stored{}, err
		}
	}
	return stored{name: prefix + "*." + name}.view(t, inRuns(t.Len()/int64(t.Experts), func(expert, offset int64, dst []float32) error {
		return parts[expert].read(offset, dst)
	})), nil
}

// A gatherer fills dst with the elements from a row-major offset on.
type gatherer func(offset int64, dst []float32) error

// view returns a tensor that has the source's name and format, and the shape of t.
func (s stored) view(t Tensor, gather gatherer) stored {
	return stored{name: s.name, format: s.format, shape: []int{t.Rows, t.Cols}, gather: gather}
}

// inRuns cuts each read at the multiples of a length, and gives read the number of the run and the offset in it.
func inRuns(length int64, read func(run, offset int64, dst []float32) error) gatherer {
	return func(offset int64, dst []float32) error {
		for len(dst) > 0 {
			n := min(length-offset%length, int64(len(dst)))
			if err := read(offset/length, offset%length, dst[:n]); err != nil {
				return err
			}
			offset, dst = offset+n, dst[n:]
		}
		return nil
	}
}

// partOfEachExpert takes t from a stack in which each expert has several matrices, one after another.
func (s stored) partOfEachExpert(t Tensor, part, parts int) stored {
	length := t.Len() / int64(t.Experts)
	return s.view(t, inRuns(length, func(expert, offset int64, dst []float32) error {
		return s.read((expert*int64(parts)+int64(part))*length+offset, dst)
	}))
}

// gatherLen bounds the elements that a view reads at once, beside what it was asked for.
const gatherLen = 1 << 20

// alternateRows takes t from every so many rows. It reads those between them too, since a transposed source is slow a row at a time.
func (s stored) alternateRows(t Tensor, first, step int) stored {
	cols := int64(t.Cols)
	length := max(gatherLen/cols, 1) * cols
	return s.view(t, inRuns(length, func(run, offset int64, dst []float32) error {
		row, col := (run*length+offset)/cols, int(offset%cols)
		rows := make([]float32, (col+len(dst)+t.Cols-1)/t.Cols*t.Cols*step)
		if err := s.read(row*int64(step)*cols, rows); err != nil {
			return err
		}
		for at := first * t.Cols; len(dst) > 0; at, col = at+step*t.Cols, 0 {
			dst = dst[copy(dst, rows[at+col:at+t.Cols]):]
		}
		return nil
	}))
}

// transposed reads a stack of [inputs, outputs] matrices as one of [outputs, inputs]. It must be asked for whole rows.
func (s stored) transposed(inputs, outputs int) stored {
	length := int64(inputs) * int64(outputs)
	return stored{name: s.name, format: s.format, gather: inRuns(length, func(expert, offset int64, dst []float32) error {
		column := make([]float32, len(dst)/inputs)
		for input := range inputs {
			if err := s.read(expert*length+int64(input)*int64(outputs)+offset/int64(inputs), column); err != nil {
				return err
			}
			for row, v := range column {
				dst[row*inputs+input] = v
			}
		}
		return nil
	})}
}
