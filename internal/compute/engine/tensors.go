package engine

import "fmt"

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
