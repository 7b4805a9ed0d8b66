package kernel

import (
	"encoding/binary"

	"github.com/x448/float16"
)

// Store sets every row of a matrix of any format from row-major values.
func (t Tier) Store(m *Matrix, values []float32) {
	if m.format == F32 {
		t.StoreRows(m, values, m.cols)
		return
	}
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

// StoreRows sets every row of an F32 matrix, from rows of values that lie stride apart.
func (t Tier) StoreRows(m *Matrix, values []float32, stride int) {
	for r := 0; r < m.rows; r += PanelRows {
		t.TransposeFloats(m.floatPanel(r), PanelRows, values[r*stride:], stride, min(PanelRows, m.rows-r), m.cols)
	}
}

// StoreColumns is StoreRows for columns.
func (m *Matrix) StoreColumns(values []float32, stride int) {
	for r := 0; r < m.rows; r += PanelRows {
		panel, count := m.floatPanel(r), min(PanelRows, m.rows-r)
		for c := range m.cols {
			copy(panel[c*PanelRows:], values[c*stride+r:][:count])
		}
	}
}

// floatPanel returns the panel that holds row r.
func (m *Matrix) floatPanel(r int) []float32 {
	if m.format != F32 {
		panic("kernel: not a matrix of f32")
	}
	return view[float32](m.data[r/PanelRows*m.panelBytes:][:m.panelBytes])
}

// Transpose sets dst to the transpose of src. Their formats may differ. The rows of src pass
// through spare, which has room for BlockSize of them.
func (t Tier) Transpose(dst, src *Matrix, spare []float32) {
	if dst.rows != src.cols || dst.cols != src.rows {
		panic("kernel: not the shape of the transpose")
	}
	if dst.format == F32 && src.format == F32 {
		for r := 0; r < src.rows; r += PanelRows {
			for c := 0; c < src.cols; c += PanelRows {
				t.TransposeFloats(dst.floatPanel(c)[r*PanelRows:], PanelRows, src.floatPanel(r)[c*PanelRows:], PanelRows,
					min(PanelRows, src.cols-c), min(PanelRows, src.rows-r))
			}
		}
		return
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

// StoreRow sets row r of a float matrix. Values too large for f16 saturate.
func (t Tier) StoreRow(m *Matrix, r int, values []float32) {
	start := r/PanelRows*m.panelBytes/m.format.RowBytes(1) + r%PanelRows
	if m.format == F32 {
		scatter(view[float32](m.data)[start:], values[:m.cols])
		return
	}
	var halves [64]float16.Float16
	for c := 0; c < m.cols; c += len(halves) {
		n := min(len(halves), m.cols-c)
		t.halve(halves[:n], values[c:c+n])
		scatter(view[float16.Float16](m.data)[start+c*PanelRows:], halves[:n])
	}
}

// StoreColumn sets column c of a float matrix. Values too large for f16 saturate.
func (t Tier) StoreColumn(m *Matrix, c int, values []float32) {
	for r := 0; r < m.rows; r += PanelRows {
		panel, part := m.data[r/PanelRows*m.panelBytes:], values[r:min(r+PanelRows, m.rows)]
		if m.format == F32 {
			copy(view[float32](panel)[c*PanelRows:], part)
		} else {
			t.halve(view[float16.Float16](panel)[c*PanelRows:], part)
		}
	}
}

func scatter[T any](dst, src []T) {
	for i, v := range src {
		dst[i*PanelRows] = v
	}
}

// storeBlock quantises block b of row r.
func (t Tier) storeBlock(m *Matrix, r, b int, values []float32) {
	var file [scaleBytes + BlockSize]byte
	var scale float32
	if m.format == Q4 {
		scale = roundToNibbles(file[scaleBytes:], values)
	} else {
		var rounded [1]Block
		t.quantiseEvenly(rounded[:], values)
		scale = rounded[0].scale
		copy(file[scaleBytes:], asBytes(&rounded[0].quants)[:])
	}
	binary.LittleEndian.PutUint16(file[:], float16.Fromfloat32(scale).Bits())
	m.setBlock(r, b, file[:])
}

// roundToNibbles takes the value furthest from zero to -8, and returns the scale.
func roundToNibbles(dst []byte, values []float32) float32 {
	peak := float32(leastPeak)
	for _, v := range values {
		if abs(v) > abs(peak) {
			peak = v
		}
	}
	scale := peak / -8
	for i, v := range values {
		dst[i%(BlockSize/2)] |= byte(min(15, v/scale+8.5)) << (i / (BlockSize / 2) * 4)
	}
	return scale
}
