package gguf

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func blocksFile(tb testing.TB) []byte {
	file, err := os.ReadFile("testdata/blocks.gguf")
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

func indexed(file []byte) (m *Model, err error) {
	m = &Model{Tensors: map[string]Stored{}}
	m.Settings, err = m.index(file, bytes.NewReader(file), int64(len(file)))
	return m, err
}

func decoded(t *testing.T, tensor Stored) []float32 {
	data, err := io.ReadAll(tensor.Data)
	if err != nil || int64(len(data)) != tensor.Size() {
		t.Fatalf("%v: read %d bytes: %v", tensor.Info, len(data), err)
	}
	values := make([]float32, tensor.Rows*tensor.Cols)
	tensor.Type.Decode(values, data)
	return values
}

func TestEveryTypeDecodesAsPythonDoes(t *testing.T) {
	m, err := Open("testdata/blocks.gguf")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = m.Close() }()
	for kind := F16; kind < Type(len(formats)); kind++ {
		if !kind.Decodes() {
			continue
		}
		name := strings.ToUpper(kind.String())
		if m.Tensors[name].Info != (Info{name, kind, 2, 256, 0}) {
			t.Fatalf("the fixture has no %s", name)
		}
		if got, want := decoded(t, m.Tensors[name]), decoded(t, m.Tensors[name+".f32"]); !slices.Equal(got, want) || slices.Max(want) < 1 {
			t.Errorf("%v: got %v, want %v", kind, got, want)
		}
	}
}

func TestSettingsOfEveryWidth(t *testing.T) {
	m, err := indexed(blocksFile(t))
	if err != nil {
		t.Fatal(err)
	}
	s := m.Settings
	for _, width := range []string{"8", "16", "32", "64"} {
		if unsigned, signed := Need[int](s, "uint"+width), Need[int](s, "int"+width); unsigned != 200 || signed != -100 {
			t.Errorf("%s bits: got %d and %d", width, unsigned, signed)
		}
	}
	if Need[float64](s, "float32") != 1e-5 || Need[float64](s, "float64") != 1e-5 || Get(s, "absent", 7) != 7 ||
		!slices.Equal(Need[[]bool](s, "flags"), []bool{true, false}) || s.Err != nil {
		t.Errorf("got %v", s)
	}
	if Get(s, "flags", 0); s.Err == nil || !strings.Contains(s.Err.Error(), "flags") {
		t.Errorf("the wrong type gave %v", s.Err)
	}
}

func TestOpenRefusals(t *testing.T) {
	whole := blocksFile(t)
	put := func(after string, skip int, text string) []byte {
		file := bytes.Clone(whole)
		copy(file[bytes.Index(file, []byte(after))+len(after)+skip:], text)
		return file
	}
	for want, file := range map[string][]byte{
		"empty":               nil,
		"git lfs pull":        []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a GGUF":          []byte("<html>"),
		"truncated":           whole[:len(whole)-1],
		"truncated; download": whole[:200],
		"version 1":           put("GGUF", 0, "\x01"),
		"big-endian":          put("GGUF", 0, "\x00\x00\x00\x03"),
		"power of two":        put(alignmentKey, 4, "\x00"),
		"length of an array":  put("flags", 12, "\x01"),
		"type 9":              put("flags", 4, "\x09"),
		"5 dimensions":        put("Q4_0", 0, "\x05"),
		"appears twice":       put("Q4_1", -1, "0"),
	} {
		path := filepath.Join(t.TempDir(), "model.gguf")
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(pythonFile(f))
	f.Add(blocksFile(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		m, err := indexed(file)
		if err != nil {
			return
		}
		for _, tensor := range m.Tensors {
			if tensor.Size() > 0 {
				decoded(t, tensor)
			}
		}
	})
}
