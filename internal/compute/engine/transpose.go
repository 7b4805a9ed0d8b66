package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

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
