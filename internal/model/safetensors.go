package model

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/x448/float16"
)

var errTruncated = errors.New("the file is truncated; download it again")

// stored is a tensor in a safetensors file.
type stored struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
	data    *io.SectionReader
}

// indexSafetensors reads a file's header, and checks that its tensors fill the rest exactly.
func indexSafetensors(file io.ReaderAt, size int64) (map[string]stored, error) {
	header, err := readHeader(file, size)
	if err != nil {
		return nil, err
	}
	tensors, err := decodeHeader(header)
	if err != nil {
		return nil, err
	}
	names := slices.SortedFunc(maps.Keys(tensors), func(a, b string) int {
		x, y := tensors[a].Offsets, tensors[b].Offsets
		return cmp.Or(slices.Compare(x[:], y[:]), cmp.Compare(a, b))
	})
	start, end := int64(8+len(header)), int64(0)
	for _, name := range names {
		t := tensors[name]
		if t.Offsets[0] != end || t.Offsets[1] < end {
			return nil, fmt.Errorf("tensor %.100q does not start where the one before it ends; download the file again", name)
		}
		if end = t.Offsets[1]; end > size-start {
			return nil, errTruncated
		}
		t.data = io.NewSectionReader(file, start+t.Offsets[0], end-t.Offsets[0])
		tensors[name] = t
	}
	if start+end != size {
		return nil, fmt.Errorf("%d stray bytes follow the last tensor; download the file again", size-start-end)
	}
	return tensors, nil
}

func readHeader(file io.ReaderAt, size int64) ([]byte, error) {
	lead := make([]byte, len(lfsPrefix))
	n, err := file.ReadAt(lead, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(lead)
	switch {
	case string(lead) == lfsPrefix:
		return nil, errLFSPointer
	case n < 8:
		return nil, errTruncated
	case length > maxJSON:
		return nil, fmt.Errorf("this is not a safetensors file, or its header is over %d bytes; download it again", maxJSON)
	case int64(length) > size-8:
		return nil, errTruncated
	}
	header := make([]byte, length)
	_, err = file.ReadAt(header, 8)
	return header, err
}

func decodeHeader(header []byte) (map[string]stored, error) {
	var entries map[string]json.RawMessage
	if err := decodeJSON(header, &entries); err != nil {
		return nil, fmt.Errorf("header: %w", err)
	}
	delete(entries, "__metadata__")
	tensors := make(map[string]stored, len(entries))
	for name, entry := range entries {
		var t stored
		if err := decodeJSON(entry, &t); err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", name, err)
		}
		tensors[name] = t
	}
	return tensors, nil
}

// elementSize returns 0 for an unsupported type.
func (t stored) elementSize() int64 {
	switch t.Type {
	case "F32":
		return 4
	case "F16", "BF16":
		return 2
	}
	return 0
}

func (t stored) check(want Weight) error {
	switch {
	case t.elementSize() == 0:
		return fmt.Errorf("tensor %s is stored as %.20q; use an unquantised checkpoint in f32, f16 or bf16", want.Name, t.Type)
	case !slices.Equal(t.Shape, want.Shape):
		return fmt.Errorf("tensor %s has shape %.100s, but config.json implies %v; use the config.json that came with these weights",
			want.Name, fmt.Sprint(t.Shape), want.Shape)
	case t.data.Size() != want.Len()*t.elementSize():
		return fmt.Errorf("tensor %s has %d bytes, which does not fit its shape; download the model again", want.Name, t.data.Size())
	}
	return nil
}

func (t stored) read(offset int64, dst []float32) error {
	size := int(t.elementSize())
	buffer := make([]byte, min(len(dst), 1<<14)*size)
	for part := range slices.Chunk(dst, 1<<14) {
		raw := buffer[:len(part)*size]
		if _, err := t.data.ReadAt(raw, offset*int64(size)); errors.Is(err, io.EOF) {
			return errTruncated
		} else if err != nil {
			return err
		}
		t.widen(part, raw)
		for i, v := range part {
			if !(v >= -math.MaxFloat32 && v <= math.MaxFloat32) {
				return fmt.Errorf("element %d is %v; the checkpoint is damaged, so download or export it again", offset+int64(i), v)
			}
		}
		offset += int64(len(part))
	}
	return nil
}

func (t stored) widen(dst []float32, raw []byte) {
	switch t.Type {
	case "F32":
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
		}
	case "F16":
		for i := range dst {
			dst[i] = float16.Frombits(binary.LittleEndian.Uint16(raw[2*i:])).Float32()
		}
	case "BF16":
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(raw[2*i:])) << 16)
		}
	}
}
