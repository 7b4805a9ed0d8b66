package gguf

import "fmt"

// Type is a tensor's number format, numbered as in ggml.
type Type uint32

// The formats that are named outside this package.
const (
	F32   Type = 0
	F16   Type = 1
	Q4_0  Type = 2 //nolint:revive // GGUF's name for it
	Q8_0  Type = 8 //nolint:revive // GGUF's name for it
	I8    Type = 24
	BF16  Type = 30
	MXFP4 Type = 39
)

// A Q8_0 block is an f16 scale followed by Q8BlockLen signed bytes.
const (
	Q8BlockLen   = 32
	Q8BlockBytes = 2 + Q8BlockLen
)

// A Q4_0 block is an f16 scale followed by Q4BlockLen nibbles.
const (
	Q4BlockLen   = 32
	Q4BlockBytes = 2 + Q4BlockLen/2
)

// A format stores numbers in blocks. One that is not supported has only a name.
type format struct {
	name                 string
	blockLen, blockBytes int
	decode               func(dst []float32, block []byte)
}

var formats = [...]format{
	F32:   {"f32", 1, 4, decodeF32},
	F16:   {"f16", 1, 2, decodeF16},
	BF16:  {"bf16", 1, 2, decodeBF16},
	I8:    {"i8", 1, 1, nil}, // plain bytes, not weights
	Q4_0:  {"q4_0", Q4BlockLen, Q4BlockBytes, decodeQ40},
	3:     {"q4_1", 32, 20, decodeQ41},
	6:     {"q5_0", 32, 22, decodeQ50},
	7:     {"q5_1", 32, 24, decodeQ51},
	Q8_0:  {"q8_0", Q8BlockLen, Q8BlockBytes, decodeQ80},
	10:    {"q2_K", 256, 84, decodeQ2K},
	11:    {"q3_K", 256, 110, decodeQ3K},
	12:    {"q4_K", 256, 144, decodeQ4K},
	13:    {"q5_K", 256, 176, decodeQ5K},
	14:    {"q6_K", 256, 210, decodeQ6K},
	20:    {"iq4_nl", 32, 18, decodeIQ4NL},
	23:    {"iq4_xs", 256, 136, decodeIQ4XS},
	MXFP4: {"mxfp4", 32, 17, decodeMXFP4},

	16: {name: "iq2_xxs"}, 17: {name: "iq2_xs"}, 18: {name: "iq3_xxs"}, 19: {name: "iq1_s"}, 21: {name: "iq3_s"},
	22: {name: "iq2_s"}, 29: {name: "iq1_m"}, 31: {name: "q4_0_4_4"}, 32: {name: "q4_0_4_8"}, 33: {name: "q4_0_8_8"},
	34: {name: "tq1_0"}, 35: {name: "tq2_0"}, 40: {name: "nvfp4"}, 41: {name: "q1_0"},
	42: {name: "q2_0"}, 43: {name: "f8_e4m3"},
}

func (t Type) format() format {
	if t < Type(len(formats)) {
		return formats[t]
	}
	return format{}
}

func (t Type) String() string {
	if name := t.format().name; name != "" {
		return name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// BlockLen returns how many numbers are stored together: 1 unless the type is quantised, and 0 if it is not supported.
func (t Type) BlockLen() int { return t.format().blockLen }

// Decodes reports whether the type is a supported format of weights.
func (t Type) Decodes() bool { return t.format().decode != nil }

// RowBytes returns the size of a row of cols numbers, or 0 if the type is not supported or cannot hold such a row.
func (t Type) RowBytes(cols int) int {
	f := t.format()
	if f.blockLen == 0 || cols%f.blockLen != 0 {
		return 0
	}
	return cols / f.blockLen * f.blockBytes
}

// Decode fills dst, a whole number of blocks of a supported type, from its RowBytes(len(dst)) bytes.
func (t Type) Decode(dst []float32, data []byte) {
	f := t.format()
	if f.blockLen == 1 { // these take any length
		f.decode(dst, data)
		return
	}
	for ; len(dst) > 0; dst, data = dst[f.blockLen:], data[f.blockBytes:] {
		f.decode(dst[:f.blockLen], data[:f.blockBytes])
	}
}
