package model

import (
	"fmt"
	"strings"
)

// Quant is the number format of a shard's matrices.
type Quant string

// The supported formats.
const (
	F32  Quant = "f32"
	F16  Quant = "f16"
	Q8_0 Quant = "q8_0" //nolint:revive // GGUF's name for it
	Q4_0 Quant = "q4_0" //nolint:revive // GGUF's name for it
)

// ParseQuant reads a format's name as a user would type it.
func ParseQuant(name string) (Quant, error) {
	switch q := Quant(strings.ToLower(strings.TrimSpace(name))); q {
	case F32, F16, Q8_0, Q4_0:
		return q, nil
	}
	return "", fmt.Errorf("quantisation %.40q is not supported; choose f32, f16, q8_0 or q4_0", name)
}
