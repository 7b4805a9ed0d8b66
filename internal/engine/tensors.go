package engine

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/xslices"
)

// Tensors holds weights, or their gradients, under the names that a shard gives them. A matrix
// is [out, in], and a vector is one row. Norms whose scales are folded away have no entry.
type Tensors map[string]Dense

// Zeros returns tensors of the same names and shapes.
func (t Tensors) Zeros() Tensors {
	zeros := make(Tensors, len(t))
	for name, d := range t {
		zeros[name] = NewDense(d.Rows, d.Cols)
	}
	return zeros
}

// New returns a stage that needs no shard. Its weights are zero until SetTensors.
func New(c model.Config, layers model.Range, quant model.Quant, pool *Pool) (*Stage, error) {
	return newStage(c, layers, quant, pool, func(quant model.Quant) (w *weights, err error) {
		l := loader{quant: quant, blank: true}
		w = l.read(c, layers)
		w.memory, err = l.pack()
		return w, err
	})
}

// Tensors returns a copy of every weight.
func (s *Stage) Tensors() (Tensors, error) {
	s.life.RLock()
	defer s.life.RUnlock()
	if s.weights == nil {
		return nil, ErrClosed
	}
	tensors := Tensors{}
	for name, l := range s.weights.matrices {
		d := NewDense(l.Rows(), l.Cols())
		for r := range d.Rows {
			l.Row(r, d.Row(r))
		}
		tensors[name] = d
	}
	for name, values := range s.weights.vectors {
		tensors[name] = AsRows(append([]float32(nil), values...), len(values))
	}
	return tensors, nil
}

// SetTensors replaces the weights that it names, rounded to the stage's format, or after an error
// none. Caches and tapes that were filled before it still hold what the old weights gave.
func (s *Stage) SetTensors(tensors Tensors) error {
	s.life.Lock()
	defer s.life.Unlock()
	if err := s.checkTensors(tensors); err != nil {
		return err
	}
	for name, d := range tensors {
		if l := s.weights.matrices[name]; l != nil {
			s.pool.tier.Store(&l.Matrix, d.Values)
			l.transposeFresh = false
		} else {
			copy(s.weights.vectors[name], d.Values)
		}
	}
	return nil
}

func (s *Stage) checkTensors(tensors Tensors) error {
	if s.weights == nil {
		return ErrClosed
	}
	for name, d := range tensors {
		rows, cols := 1, len(s.weights.vectors[name])
		if l := s.weights.matrices[name]; l != nil {
			rows, cols = l.Rows(), l.Cols()
		}
		if cols == 0 {
			return fmt.Errorf("the stage has no tensor %q", name)
		}
		if d.Rows != rows || d.Cols != cols || d.rowStep != cols || len(d.Values) != rows*cols {
			return fmt.Errorf("tensor %q must be %d rows of %d values", name, rows, cols)
		}
	}
	return nil
}

// transposeOf returns the matrix that carries gradients back through l. It is made on first use, in
// l's own format, so that the backward pass runs on the same kernels as the forward one. Q4 goes
// to Q8, since blocks run the other way and a second rounding to four bits would change the matrix.
func (s *Stage) transposeOf(l *linear) *linear {
	s.transposeMu.Lock()
	defer s.transposeMu.Unlock()
	if l.transpose == nil {
		format := min(l.Format(), kernel.Q8)
		if format == kernel.Q8 && l.Rows()%kernel.BlockSize != 0 {
			format = kernel.F16
		}
		l.transpose = &linear{Matrix: kernel.NewMatrix(format, l.Cols(), l.Rows(), make([]byte, format.PackedBytes(l.Cols(), l.Rows())))}
	}
	if !l.transposeFresh {
		s.transposeSpare = xslices.Resize(s.transposeSpare, kernel.BlockSize*l.Cols())
		s.pool.tier.Transpose(&l.transpose.Matrix, &l.Matrix, s.transposeSpare)
		l.transposeFresh = true
	}
	return l.transpose
}

// DropTransposes lets go of the copies that backward passes made. A later one makes them again.
func (s *Stage) DropTransposes() {
	s.life.RLock()
	defer s.life.RUnlock()
	s.transposeMu.Lock()
	defer s.transposeMu.Unlock()
	if s.weights != nil {
		for _, l := range s.weights.matrices {
			l.transpose, l.transposeFresh = nil, false
		}
	}
}
