package links

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
)

// A rowFormat is how states are written in a frame. Each sender chooses, and a receiver reads them all.
type rowFormat uint8

const (
	rowsF32       rowFormat = 1
	rowsScaledF16 rowFormat = 2 // an f32 scale for each row, since a first token can be far longer than the rest
	rowsInt8      rowFormat = 3 // a bf16 scale for each block of values
)

const int8Block = 32

// CheckWire says why a peer cannot send in the format that --wire names, or nil if it can.
func CheckWire(wire string, quant model.Quant) error {
	_, err := formatFor(wire, quant)
	return err
}

func formatFor(wire string, quant model.Quant) (rowFormat, error) {
	switch {
	case wire != "" && wire != "f16" && wire != "q8":
		return 0, fmt.Errorf("--wire is f16 or q8, not %q", wire)
	case wire == "" && quant == model.F32:
		return rowsF32, nil
	case quant == model.F32, wire == "q8" && quant == model.F16:
		return 0, fmt.Errorf("--wire %s rounds more than this model's %s shards do, so audits would blame this peer; leave it out", wire, quant)
	case wire == "q8":
		return rowsInt8, nil
	}
	return rowsScaledF16, nil
}

func (f rowFormat) rowBytes(width int) int {
	switch f {
	case rowsF32:
		return 4 * width
	case rowsScaledF16:
		return 4 + 2*width
	case rowsInt8:
		return width + 2*((width+int8Block-1)/int8Block)
	}
	return 0
}

// peak is the largest magnitude, or a NaN if there is one.
func peak(x []float32) float32 { return max(tier().Peak(x), 1e-30) }

// All tiers write the same bytes, and opening a stage reports the error.
func tier() kernel.Tier {
	chosen, _ := kernel.Chosen()
	return chosen
}

func (f rowFormat) appendRows(body []byte, x []float32, width int) []byte {
	body = slices.Grow(body, len(x)/width*f.rowBytes(width))
	for ; len(x) > 0; x = x[width:] {
		switch row := x[:width]; f {
		case rowsF32:
			for _, v := range row {
				body = binary.LittleEndian.AppendUint32(body, math.Float32bits(v))
			}
		case rowsScaledF16:
			scale := peak(row)
			body = binary.LittleEndian.AppendUint32(body, math.Float32bits(scale))
			body = body[:len(body)+2*width]
			tier().EncodeHalves(body[len(body)-2*width:], row, 1/scale)
		case rowsInt8:
			for ; len(row) > 0; row = row[min(int8Block, len(row)):] {
				body = appendBlock(body, row[:min(int8Block, len(row))])
			}
		}
	}
	return body
}

func appendBlock(body []byte, block []float32) []byte {
	scale := min(math.Float32bits(peak(block)/math.MaxInt8)>>16+1, 0x7fff) // It is rounded up, so that no value overflows.
	body = binary.LittleEndian.AppendUint16(body, uint16(scale))
	inverse := 1 / math.Float32frombits(scale<<16)
	for _, v := range block {
		body = append(body, byte(int32(math.RoundToEven(float64(v*inverse)))))
	}
	return body
}

func (f rowFormat) countRows(body []byte, width int) (int, error) {
	size := f.rowBytes(width)
	if size == 0 || len(body)%size != 0 || len(body)/size > maxFrameTokens {
		return 0, errors.New("a frame's body has an unknown format or the wrong size")
	}
	return len(body) / size, nil
}

// decode fills x, which has room for the rows that countRows gave.
func (f rowFormat) decode(x []float32, body []byte, width int) error {
	for rest := x; len(rest) > 0; rest, body = rest[width:], body[f.rowBytes(width):] {
		switch row := rest[:width]; f {
		case rowsF32:
			for i := range row {
				row[i] = math.Float32frombits(binary.LittleEndian.Uint32(body[4*i:]))
			}
		case rowsScaledF16:
			tier().DecodeHalves(row, body[4:], math.Float32frombits(binary.LittleEndian.Uint32(body)))
		case rowsInt8:
			for i := range row {
				block := body[i/int8Block*(2+int8Block):]
				row[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(block))<<16) * float32(int8(block[2+i%int8Block]))
			}
		}
	}
	if !(peak(x) <= maxValue) {
		return ErrNotFinite
	}
	return nil
}

// Real states stay under a million. Far larger ones would overflow in a port or a norm, where nobody could be blamed.
const maxValue = 1e15

// ErrNotFinite is why a frame with a NaN, an infinity or nearly one is refused.
var ErrNotFinite = errors.New("a frame holds numbers that are not finite")
