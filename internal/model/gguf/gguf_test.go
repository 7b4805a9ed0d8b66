package gguf

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// The sample is the same as that in tools/fixtures/gguf_sample.py. The tensors' bytes count up from 0.
func sample() (Metadata, []Info, []byte) {
	infos := []Info{{"vector", F32, 1, 3, 0}, {"half", F16, 2, 8, 0}, {"blocks", Q8_0, 2, 32, 0}}
	data := make([]byte, 12+32+68)
	for i := range data {
		data[i] = byte(i)
	}
	return Metadata{"general.architecture": "llama", "x.count": uint32(7), "x.scale": float32(0.5)}, infos, data
}

func pythonFile(tb testing.TB) []byte {
	file, err := os.ReadFile("testdata/sample.gguf")
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

func TestWriterMatchesPython(t *testing.T) {
	metadata, infos, data := sample()
	for size := 1; size <= len(data); size++ {
		var out bytes.Buffer
		w, err := NewWriter(&out, metadata, infos)
		if err != nil {
			t.Fatal(err)
		}
		for piece := range slices.Chunk(data, size) {
			if w.Close() == nil {
				t.Fatal("an unfinished file closed")
			}
			if _, err := w.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := w.Write([]byte{0}); err == nil {
			t.Fatal("a finished file took more data")
		}
		if err := w.Close(); err != nil || !bytes.Equal(out.Bytes(), pythonFile(t)) {
			t.Fatalf("in pieces of %d: error %v, file %x", size, err, out.Bytes())
		}
	}
}

func TestWriterRefusals(t *testing.T) {
	for _, info := range []Info{{"", F32, 1, 1, 0}, {"empty", F32, 0, 1, 0}, {"ragged", Q8_0, 1, 33, 0}, {"unknown", 99, 1, 32, 0}, {"uneven", F32, 3, 1, 2}} {
		if _, err := NewWriter(io.Discard, nil, []Info{info}); err == nil {
			t.Errorf("%v was accepted", info)
		}
	}
	if _, err := NewWriter(io.Discard, Metadata{"count": 1}, nil); err == nil {
		t.Error("an int was accepted")
	}
}

func TestParseReadsPython(t *testing.T) {
	metadata, infos, data := sample()
	file, err := Parse(pythonFile(t))
	if err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(file.Metadata, metadata) || len(file.Tensors) != len(infos) {
		t.Fatalf("got %v", file)
	}
	for _, info := range infos {
		if got := file.Tensors[info.Name]; got.Info != info || !bytes.Equal(got.Data, data[:info.Size()]) {
			t.Errorf("got %v, want %v", got, info)
		}
		data = data[info.Size():]
	}
}

func TestParseRefusesEveryTruncation(t *testing.T) {
	file := pythonFile(t)
	for n := len(magic); n < len(file); n++ {
		if _, err := Parse(file[:n]); !errors.Is(err, errTruncated) {
			t.Fatalf("at %d bytes: %v", n, err)
		}
	}
}

func TestParseRefusals(t *testing.T) {
	for _, test := range []struct {
		want, after string
		skip        int
		put         string
	}{
		{"not a GGUF", "", 0, "GGML"},
		{"version 2", "GGUF", 0, "\x02"},
		{"number of tensors", "GGUF", 11, "\xff"},
		{"length of a string", "GGUF", 27, "\xff"},
		{"type 9", "x.count", 0, "\x09"},
		{"appears twice", "x.count", 16, "x.count"},
		{"4 dimensions", "half", 0, "\x04"},
		{"number of rows", "half", 19, "\x80"},
		{"type 99", "half", 20, "\x63"},
		{"does not start", "half", 24, "\x00"},
		{"rows of 33", "blocks", 4, "\x21"},
		{"appears twice", "half", 40, "vector"},
		{"stray bytes", "blocks", 12, "\x01"},
	} {
		file := pythonFile(t)
		copy(file[bytes.Index(file, []byte(test.after))+len(test.after)+test.skip:], test.put)
		if _, err := Parse(file); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(pythonFile(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(data)
		if err != nil {
			return
		}
		for _, tensor := range file.Tensors {
			if len(tensor.Data) == 0 || int64(len(tensor.Data)) != tensor.Size() {
				t.Fatalf("%v has %d bytes", tensor.Info, len(tensor.Data))
			}
		}
	})
}
