package shard

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
)

// The engine's tests run whole rings of shards against transformers' logits.

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func open(tb testing.TB, dir string) (*model.Checkpoint, *haar.Transform) {
	c, err := model.Open(dir)
	must(tb, err)
	tb.Cleanup(func() { must(tb, c.Close()) })
	return c, haar.New([32]byte{1}, c.Config.Width)
}

func parsed(t *testing.T, name string, layers model.Range, quant model.Quant) *gguf.File {
	c, basis := open(t, testmodel.Dir(name))
	var out bytes.Buffer
	must(t, Write(t.Context(), &out, c, layers, basis, quant, nil))
	file, err := gguf.Parse(out.Bytes())
	must(t, err)
	return file
}

func floats(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	_, _ = binary.Decode(data, binary.LittleEndian, values)
	return values
}

// A change here changes every CID, and so breaks recovery from a seed.
func TestBytesAreFixed(t *testing.T) {
	const want = "0d5f27045bcbcda4f951a36d2fa9d5cbb9b6422a269c32f6302a743279a01f2d"
	for _, shape := range []struct{ workers, slabLen int }{{1, 1 << 22}, {3, 1}, {8, 3500}} {
		hash := sha256.New()
		for _, name := range testmodel.Names() {
			c, basis := open(t, testmodel.Dir(name))
			for _, quant := range []model.Quant{model.F32, model.F16, model.Q8_0} {
				for _, layers := range []model.Range{{First: 0, End: 1}, {First: 2, End: 4}} {
					b := &builder{ckpt: c, basis: basis, slabLen: shape.slabLen, workers: make([][]float64, shape.workers)}
					must(t, b.write(t.Context(), hash, layers, quant, nil))
				}
			}
		}
		if got := fmt.Sprintf("%x", hash.Sum(nil)); got != want {
			t.Errorf("%+v: got %s, want %s", shape, got, want)
		}
	}
}

func TestRowsAreScaledTurnedAndPaired(t *testing.T) {
	c, basis := open(t, testmodel.Dir("llama"))
	d := c.Config.Width
	q, scale, row := make([]float64, d*d), make([]float32, d), make([]float32, d)
	for i := range d {
		q[i*d+i] = 1
	}
	basis.MulRight(q)
	must(t, c.Read("blk.2.attn_norm.weight", 0, scale))
	got := floats(parsed(t, "llama", model.Range{First: 1, End: 3}, model.F32).Tensors["blk.1.attn_k.weight"].Data)
	for to, from := range map[int]int{0: 0, 1: 8, 2: 1, 15: 15, 16: 16, 17: 24, 30: 23} {
		must(t, c.Read("blk.2.attn_k.weight", int64(from*d), row))
		for j := range d {
			var want float64
			for i := range d {
				want += float64(row[i]*scale[i]) * q[i*d+j]
			}
			if math.Abs(float64(got[to*d+j])-want) > 1e-6 {
				t.Fatalf("element (%d, %d) is %g, want %g", to, j, got[to*d+j], want)
			}
		}
	}
}

func TestOnlyTheEntryHoldsTheEmbeddingAndHead(t *testing.T) {
	for name, head := range map[string]string{"llama": "output.weight", "qwen3": "gimbal.head_mix.weight"} {
		entry := parsed(t, name, model.Range{First: 0, End: 1}, model.F32).Tensors
		last := parsed(t, name, model.Range{First: 3, End: 4}, model.F32).Tensors
		if entry["token_embd.weight"].Rows != 131 || entry[head].Data == nil || len(entry) != len(last)+1 {
			t.Errorf("%s: the entry lacks its embedding or head", name)
		}
		if !bytes.Equal(last["token_embd.weight"].Data, make([]byte, 4*64)) || last[head].Data != nil {
			t.Errorf("%s: the last stage has an embedding or a head", name)
		}
	}
}

func TestAWholeModelGivesTransformersLogits(t *testing.T) {
	ckpt, _ := open(t, testmodel.Dir("llama"))
	want, err := testmodel.LoadReference("llama")
	must(t, err)
	c, path := ckpt.Config, filepath.Join(t.TempDir(), "whole.gguf")
	must(t, WriteWhole(t.Context(), path, ckpt, model.F32, nil))
	whole, err := engine.Open(path, c, model.Range{End: c.Layers}, model.F32, engine.NewPool(1))
	must(t, err)
	defer whole.Close()
	x, got := make([]float32, len(want.IDs)*c.Width), make([]float32, len(want.Logits))
	must(t, whole.Embed(want.IDs, x))
	must(t, whole.Forward([]engine.Span{{Cache: whole.NewCache(), Count: len(want.IDs)}}, x))
	must(t, whole.Logits(x, got))
	if distance := audit.Distance(got, want.Logits); distance > 1e-4 {
		t.Errorf("the logits differ by %g", distance)
	}
}

func TestRopeDivisors(t *testing.T) {
	got := floats(parsed(t, "llama", model.Range{First: 1, End: 2}, model.F16).Tensors["rope_freqs.weight"].Data)
	if len(got) != 8 || !slices.Equal(got, []float32{1, 1, got[2], 8, 8, 8, 8, 8}) || got[2] <= 1 || got[2] >= 8 {
		t.Errorf("got %v", got)
	}
}

func TestRaggedRowsFallBackToF16(t *testing.T) {
	tensors := parsed(t, "mistral", model.Range{First: 1, End: 2}, model.Q8_0).Tensors
	if up, down := tensors["blk.0.ffn_up.weight"].Type, tensors["blk.0.ffn_down.weight"].Type; up != gguf.F16 || down != gguf.Q8_0 {
		t.Errorf("rows of 48 are %v, and rows of 96 are %v", up, down)
	}
}

func TestBlocksMatchPython(t *testing.T) {
	values, err := os.ReadFile("testdata/blocks.f32")
	must(t, err)
	for _, format := range []gguf.Type{gguf.Q8_0, gguf.Q4_0} {
		want, err := os.ReadFile("testdata/blocks." + format.String())
		must(t, err)
		got := make([]byte, format.RowBytes(len(values)/4))
		must(t, encodeRow(format, got, floats(values)))
		if !bytes.Equal(got, want) {
			t.Errorf("%v: got %x\nwant %x", format, got, want)
		}
	}
}

func TestRequantiseChangesOnlyTheLayersMatrices(t *testing.T) {
	for _, name := range testmodel.Names() {
		c, basis := open(t, testmodel.Dir(name))
		layers, path := model.Range{End: 2}, filepath.Join(t.TempDir(), "wide")
		var wide, narrow bytes.Buffer
		must(t, Write(t.Context(), &wide, c, layers, basis, model.Q8_0, nil))
		must(t, os.WriteFile(path, wide.Bytes(), 0o600))
		exact, visited := parsed(t, name, layers, model.F32), map[string]bool{}
		must(t, Requantise(&narrow, path, model.ShardSpec{Config: c.Config, Layers: layers}, func(n *Q4Matrix) error {
			tensor, row := n.Name, make([]float32, n.Cols)
			visited[tensor] = true
			n.Read(n.Rows-1, row)
			for i, want := range floats(exact.Tensors[tensor].Data)[(n.Rows-1)*n.Cols:] {
				if math.Abs(float64(row[i]-want)) > float64(largest(row))/200 {
					t.Fatalf("%s: %s has %g, want %g", name, tensor, row[i], want)
				}
			}
			return nil
		}))
		got, err := gguf.Parse(narrow.Bytes())
		must(t, err)
		want := parsed(t, name, layers, model.Q4_0)
		if len(visited) == 0 || !maps.Equal(got.Metadata, want.Metadata) || got.Tensors["token_embd.weight"].Type == gguf.Q4_0 {
			t.Errorf("%s: rounded %v, with metadata %v", name, visited, got.Metadata)
		}
		for tensor, w := range want.Tensors {
			if g := got.Tensors[tensor]; g.Info != w.Info || visited[tensor] != (w.Type == gguf.Q4_0) || !visited[tensor] && !bytes.Equal(g.Data, w.Data) {
				t.Errorf("%s: %s differs", name, tensor)
			}
		}
		must(t, os.WriteFile(path, narrow.Bytes(), 0o600))
		if err := Requantise(io.Discard, path, model.ShardSpec{Config: c.Config, Layers: layers}, nil); err == nil || !strings.Contains(err.Error(), "not this stage's shard in q8_0") {
			t.Errorf("%s: narrowing twice gave %v", name, err)
		}
	}
}

func TestWeightsThatDoNotFit(t *testing.T) {
	for _, test := range []struct {
		weight float32
		quant  model.Quant
		want   string
	}{
		{1e6, model.F16, "does not fit in f16; publish with --quant f32"},
		{1e9, model.Q8_0, "does not fit in q8_0; publish with --quant f32"},
		{math.MaxFloat32, model.F32, "too large even for f32"},
		{float32(math.NaN()), model.Q8_0, "model.embed_tokens.weight: element 6400 is NaN"},
	} {
		dir, tensors := t.TempDir(), testmodel.Tensors(1)
		copy(tensors[0].Values[6400:], slices.Repeat([]float32{test.weight}, 64))
		must(t, testmodel.Write(dir, 1))
		must(t, testmodel.WriteSafetensors(filepath.Join(dir, "model.safetensors"), tensors))
		c, basis := open(t, dir)
		err := Write(t.Context(), io.Discard, c, model.Range{End: 1}, basis, test.quant, nil)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestBadArguments(t *testing.T) {
	c, basis := open(t, testmodel.Dir("qwen2"))
	for want, err := range map[string]error{
		"not a stage":   Write(t.Context(), io.Discard, c, model.Range{End: 5}, basis, model.F32, nil),
		"width 8":       Write(t.Context(), io.Discard, c, model.Range{End: 1}, haar.New([32]byte{}, 8), model.F32, nil),
		"not supported": Write(t.Context(), io.Discard, c, model.Range{End: 1}, basis, "q2", nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

var errFull = errors.New("disk full")

type smallDisk struct{ room int }

func (d *smallDisk) Write(p []byte) (int, error) {
	if d.room -= len(p); d.room < 0 {
		return 0, errFull
	}
	return len(p), nil
}

func TestProgressAndInterruptions(t *testing.T) {
	c, basis := open(t, testmodel.Dir("qwen2"))
	write := func(ctx context.Context, w io.Writer, progress func(done, total int64)) error {
		return Write(ctx, w, c, model.Range{End: 2}, basis, model.F16, progress)
	}
	var shares []float64
	must(t, write(t.Context(), io.Discard, func(done, total int64) { shares = append(shares, float64(done)/float64(total)) }))
	if len(shares) < 2 || !slices.IsSorted(shares) || shares[len(shares)-1] != 1 {
		t.Errorf("progress was %v", shares)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := write(ctx, io.Discard, func(_, _ int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
	for _, room := range []int{0, 50_000} {
		if err := write(t.Context(), &smallDisk{room}, nil); !errors.Is(err, errFull) {
			t.Errorf("with room for %d bytes: %v", room, err)
		}
	}
}
