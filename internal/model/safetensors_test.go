package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"path"
	"slices"
	"strings"
	"testing"
)

func safetensors(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

func readOnly(file []byte) ([]float32, error) {
	tensors, err := indexSafetensors(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	if err := tensors["w"].check(Weight{Name: "w", Shape: []int{2}}); err != nil {
		return nil, err
	}
	values := make([]float32, 2)
	return values, tensors["w"].read(0, values)
}

func pair(dtype, offsets, data string) []byte {
	return safetensors(`{"w":{"dtype":"`+dtype+`","shape":[2],"data_offsets":[`+offsets+`]}}`, data)
}

func TestNumberFormats(t *testing.T) {
	for _, file := range [][]byte{
		pair("F32", "0,8", "\x00\x00\xc0\x3f\x00\x00\x00\xc0"),
		pair("F16", "0,4", "\x00\x3e\x00\xc0"),
		pair("BF16", "0,4", "\xc0\x3f\x00\xc0"),
	} {
		if got, err := readOnly(file); !slices.Equal(got, []float32{1.5, -2}) {
			t.Errorf("%q: got %v, %v", file, got, err)
		}
	}
}

func badFiles() map[string][]byte {
	return map[string][]byte{
		"not a safetensors file": []byte("<html>Not found</html>"),
		"header: ":               safetensors("[", ""),
		`"I8"`:                   pair("I8", "0,2", "ab"),
		"does not fit its shape": pair("F32", "0,4", "abcd"),
		"does not start":         pair("F16", "-4,0", ""),
		"truncated":              pair("F16", "0,9223372036854775807", "abcd"),
		"1 stray bytes":          pair("F16", "0,4", "abcde"),
		"element 1 is +Inf":      pair("F16", "0,4", "\x00\x00\x00\x7c"),
		"element 0 is NaN":       pair("BF16", "0,4", "\xc0\x7f\x00\x00"),
	}
}

func TestSafetensorsRefusals(t *testing.T) {
	for want, file := range badFiles() {
		if _, err := readOnly(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	file := pair("F16", "0,4", "abcd")
	for n := range file {
		if _, err := readOnly(file[:n]); !errors.Is(err, errTruncated) {
			t.Errorf("at %d bytes: %v", n, err)
		}
	}
}

func FuzzSafetensors(f *testing.F) {
	f.Add(pair("F16", "0,4", "abcd"))
	for _, file := range badFiles() {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if values, err := readOnly(file); err == nil && (values[0]*0 != 0 || values[1]*0 != 0) {
			t.Fatalf("read %v", values)
		}
		if size := int64(len(file)); CheckSafetensors(bytes.NewReader(file), size) == nil && CheckSafetensors(bytes.NewReader(file[:size-1]), size-1) == nil {
			t.Fatal("a file and a truncated copy both passed")
		}
	})
}

func FuzzParseIndex(f *testing.F) {
	f.Add([]byte(`{"weight_map":{"a":"one.safetensors","b":"x/../two"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		names, _ := parseIndex(data)
		for _, name := range names {
			if slices.Contains(strings.Split(path.Clean(name), "/"), "..") || path.IsAbs(name) {
				t.Fatalf("%q leaves the folder", name)
			}
		}
	})
}
