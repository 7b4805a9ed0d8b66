package kernel

import (
	"math"
)

// shutGate is how far below zero a gate is taken as no further shut, which keeps its gradients from being denormal.
const shutGate = 32

// SwiGLUBackward replaces gate and up by their gradients, given that of SwiGLU's result.
func (t Tier) SwiGLUBackward(gate, up, gradient []float32) {
	up, gradient = up[:len(gate):len(up)], gradient[:len(gate):len(gradient)]
	n := t.vectorPart(len(gate))
	if n > 0 {
		swigluBackwardVector(&gate[0], &up[0], &gradient[0], n)
	}
	for i := n; i < len(gate); i++ {
		g, sigmoid := gate[i], 1/(1+exp(min(-gate[i], shutGate)))
		scaled := gradient[i] * sigmoid
		gate[i], up[i] = scaled*up[i]*(1+g*(1-sigmoid)), scaled*g
	}
}

// NormaliseBackward replaces the gradient of Normalise's result by that of its src.
func NormaliseBackward(gradient, src []float32, epsilon float64) {
	var squares, along float32
	gradient = gradient[:len(src):len(gradient)]
	for i, v := range src {
		squares += v * v
		along += v * gradient[i]
	}
	meanSquare := float64(squares)/float64(len(src)) + epsilon
	scale, pull := float32(1/math.Sqrt(meanSquare)), along/float32(meanSquare*float64(len(src)))
	for i, v := range src {
		gradient[i] = (gradient[i] - pull*v) * scale
	}
}

// Store sets every row of a matrix of any format from row-major values.
func (t Tier) Store(m *Matrix, values []float32) {
	for r := range m.rows {
		row := values[r*m.cols:][:m.cols]
		if !m.format.Quantised() {
			t.StoreRow(m, r, row)
			continue
		}
		for b := range m.cols / BlockSize {
			t.storeBlock(m, r, b, row[b*BlockSize:][:BlockSize])
		}
	}
}

// Transpose sets dst to the transpose of src. Their formats may differ. The rows of src pass
// through spare, which has room for BlockSize of them.
func (t Tier) Transpose(dst, src *Matrix, spare []float32) {
	if dst.rows != src.cols || dst.cols != src.rows {
		panic("kernel: not the shape of the transpose")
	}
	if !dst.format.Quantised() {
		for r := range src.rows {
			src.Row(r, spare)
			t.StoreColumn(dst, r, spare)
		}
		return
	}
	var column [BlockSize]float32
	for b := range src.rows / BlockSize {
		for i := range column {
			src.Row(b*BlockSize+i, spare[i*src.cols:])
		}
		for c := range src.cols {
			for i := range column {
				column[i] = spare[i*src.cols+c]
			}
			t.storeBlock(dst, c, b, column[:])
		}
	}
}
