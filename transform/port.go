package transform

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// MaxWidth is the widest residual stream that a port can carry.
const MaxWidth = 1 << 14

// rowTolerance bounds how far the squared length of a port's row may be from 1.
// A century of rounding stays far below it.
const rowTolerance = 1e-2

// A Port is one end's share of a link: an orthogonal matrix. A vector leaves one stage's basis
// through the Out port and enters the next stage's through the In port. It prints as redacted.
type Port struct {
	width int
	// values is behind a pointer so that fmt shows an address even where it cannot call Format.
	values *[]float32
}

// ParsePort reads what AppendBinary wrote. It refuses a matrix whose rows are not unit vectors.
func ParsePort(width int, data []byte) (*Port, error) {
	if err := checkWidth(width); err != nil {
		return nil, err
	}
	if len(data) != 4*width*width {
		return nil, fmt.Errorf("a port of width %d has %d bytes, not %d", width, 4*width*width, len(data))
	}
	values := parseFloats(data)
	for row := range width {
		var square float64
		for _, v := range values[row*width:][:width] {
			square += float64(v) * float64(v)
		}
		if !(math.Abs(square-1) <= rowTolerance) {
			clear(values)
			return nil, errors.New("the port is not an orthogonal matrix")
		}
	}
	return &Port{width, &values}, nil
}

// Width returns the number of rows, which is also the number of columns.
func (p *Port) Width() int { return p.width }

// Matrix returns the port's own memory, row by row. Vectors are rows: x becomes x M.
// The caller must not change it, and it turns to zeros when the port is erased.
func (p *Port) Matrix() []float32 { return *p.values }

// AppendBinary appends the matrix as little-endian f32. It never fails.
func (p *Port) AppendBinary(b []byte) ([]byte, error) { return appendFloats(b, *p.values), nil }

// Erase overwrites the matrix with zeros. A nil port is already erased.
func (p *Port) Erase() {
	if p != nil {
		clear(*p.values)
	}
}

// Format keeps the matrix out of logs.
func (Port) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted port]") }

func (p *Port) clone() *Port {
	values := append([]float32(nil), *p.values...)
	return &Port{p.width, &values}
}

// narrow rounds a matrix to a port and erases the original.
func narrow(width int, wide []float64) *Port {
	values := make([]float32, len(wide))
	for i, v := range wide {
		values[i] = float32(v)
	}
	clear(wide)
	return &Port{width, &values}
}

// times returns the row vector x multiplied by the square matrix m.
func times(x, m []float32) []float64 {
	y := make([]float64, len(x))
	// Four rows at a time, because loading and storing y costs more than the arithmetic.
	for ; len(x) >= 4; x, m = x[4:], m[4*len(y):] {
		x0, x1, x2, x3 := float64(x[0]), float64(x[1]), float64(x[2]), float64(x[3])
		m0, m1, m2, m3 := m[:len(y)], m[len(y):][:len(y)], m[2*len(y):][:len(y)], m[3*len(y):][:len(y)]
		for j := range y {
			y[j] = y[j] + x0*float64(m0[j]) + x1*float64(m1[j]) + x2*float64(m2[j]) + x3*float64(m3[j])
		}
	}
	for i, xi := range x {
		for j, v := range m[i*len(y):][:len(y)] {
			y[j] += float64(xi) * float64(v)
		}
	}
	return y
}

func appendFloats[F float32 | float64](b []byte, values []F) []byte {
	// Grown once, because each further growth would leave a copy of the secret behind.
	b = slices.Grow(b, 4*len(values))
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, math.Float32bits(float32(v)))
	}
	return b
}

func parseFloats(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return values
}

func checkWidth(width int) error {
	if width < 2 || width > MaxWidth {
		return fmt.Errorf("width %d is outside 2 to %d", width, MaxWidth)
	}
	return nil
}
