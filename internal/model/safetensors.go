package model

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/gimbal/gimbal/internal/model/gguf"
)

var errTruncated = errors.New("the file is truncated; download it again")

// entry is a tensor in a safetensors header.
type entry struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

// CheckSafetensors finds a file that is cut short or is not safetensors, without reading any weights.
func CheckSafetensors(file io.ReaderAt, size int64) error {
	_, err := indexSafetensors(file, size)
	return err
}

// indexSafetensors reads a file's header, and checks that its tensors fill the rest exactly.
func indexSafetensors(file io.ReaderAt, size int64) (map[string]stored, error) {
	header, err := readHeader(file, size)
	if err != nil {
		return nil, err
	}
	entries, err := decodeHeader(header)
	if err != nil {
		return nil, err
	}
	names := slices.SortedFunc(maps.Keys(entries), func(a, b string) int {
		x, y := entries[a].Offsets, entries[b].Offsets
		return cmp.Or(slices.Compare(x[:], y[:]), cmp.Compare(a, b))
	})
	start, end := int64(8+len(header)), int64(0)
	formats := map[string]gguf.Type{"F32": gguf.F32, "F16": gguf.F16, "BF16": gguf.BF16}
	tensors := make(map[string]stored, len(entries))
	for _, name := range names {
		t := entries[name]
		if t.Offsets[0] != end || t.Offsets[1] < end {
			return nil, fmt.Errorf("tensor %.100q does not start where the one before it ends; download the file again", name)
		}
		if end = t.Offsets[1]; end > size-start {
			return nil, errTruncated
		}
		tensor, known := stored{name: name, shape: t.Shape, data: io.NewSectionReader(file, start+t.Offsets[0], end-t.Offsets[0])}, false
		if tensor.format, known = formats[t.Type]; !known {
			tensor.unsupported = fmt.Sprintf("%.20q", t.Type)
		}
		tensors[name] = tensor
	}
	if start+end != size {
		return nil, fmt.Errorf("%d stray bytes follow the last tensor; download the file again", size-start-end)
	}
	return tensors, nil
}

func readHeader(file io.ReaderAt, size int64) ([]byte, error) {
	var lead [8]byte
	if _, err := file.ReadAt(lead[:], 0); errors.Is(err, io.EOF) {
		return nil, errTruncated
	} else if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(lead[:])
	switch {
	case length > maxJSON:
		return nil, fmt.Errorf("this is not a safetensors file, or its header is over %d bytes; download it again", maxJSON)
	case int64(length) > size-8:
		return nil, errTruncated
	}
	header := make([]byte, length)
	_, err := file.ReadAt(header, 8)
	return header, err
}

func decodeHeader(header []byte) (map[string]entry, error) {
	var entries map[string]json.RawMessage
	if err := decodeJSON(header, &entries); err != nil {
		return nil, fmt.Errorf("header: %w", err)
	}
	delete(entries, "__metadata__")
	tensors := make(map[string]entry, len(entries))
	for name, raw := range entries {
		var t entry
		if err := decodeJSON(raw, &t); err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", name, err)
		}
		tensors[name] = t
	}
	return tensors, nil
}
