package engine

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/x448/float16"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

var (
	// quants are the formats that stay close to the checkpoint without calibration.
	quants    = []model.Quant{model.F32, model.F16, model.Q8_0}
	allQuants = append(quants, model.Q4_0)
)

// oddConfig has every optional tensor, and sizes that fill no whole panel or chunk.
func oddConfig() model.Config {
	return model.Config{
		Architecture: model.Qwen3, Width: 96, Layers: 2, Heads: 6, KVHeads: 2, HeadDim: 20, FFN: 160, Vocab: 301, Context: 512,
		NormEps: 1e-5, RopeTheta: 1e4, TiedHead: true, QKVBias: true, OutBias: true, MLPBias: true, QKNorm: true,
	}
}

// longConfig is narrow, and has room for several segments.
func longConfig() model.Config {
	return model.Config{
		Architecture: model.Llama, Width: 32, Layers: 1, Heads: 4, KVHeads: 2, HeadDim: 8, FFN: 32, Vocab: 33, Context: 1 << 16,
		NormEps: 1e-5, RopeTheta: 1e4, TiedHead: true,
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newPool(tb testing.TB, threads int) *Pool {
	pool := NewPool(threads)
	tb.Cleanup(pool.Close)
	return pool
}

func eachTier(t *testing.T, test func(*testing.T, *Pool)) {
	for _, tier := range kernel.Supported() {
		t.Run(tier.String(), func(t *testing.T) {
			pool := newPool(t, 3)
			pool.tier = tier
			test(t, pool)
		})
	}
}

func randomValues(seed uint64, n int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

// entryTensors lists the tensors of a tied entry that holds all of c's layers.
func entryTensors(c model.Config, quant model.Quant) (tensors []gguf.Info) {
	half := gguf.F16
	if quant == model.F32 {
		half = gguf.F32
	}
	vector := func(name string, n int) {
		tensors = append(tensors, gguf.Info{Name: name, Type: gguf.F32, Rows: 1, Cols: n})
	}
	matrix := func(name string, rows, cols int, bias bool) {
		info := gguf.Info{Name: name + ".weight", Type: half, Rows: rows, Cols: cols}
		if (quant == model.Q8_0 || quant == model.Q4_0) && cols%32 == 0 && name != "gimbal.head_mix" {
			info.Type = gguf.Q8_0
			if quant == model.Q4_0 && name != "token_embd" && name != "blk.1.ffn_up" { // a mixture
				info.Type = gguf.Q4_0
			}
		}
		tensors = append(tensors, info)
		if bias {
			vector(name+".bias", rows)
		}
	}
	matrix("token_embd", c.Vocab, c.Width, false)
	matrix("gimbal.head_mix", c.Width, c.Width, false)
	vector("output_norm.weight", c.Width)
	for i := range c.Layers {
		block := fmt.Sprintf("blk.%d.", i)
		vector(block+"attn_norm.weight", c.Width)
		vector(block+"ffn_norm.weight", c.Width)
		matrix(block+"attn_q", c.Heads*c.HeadDim, c.Width, c.QKVBias)
		matrix(block+"attn_k", c.KVHeads*c.HeadDim, c.Width, c.QKVBias)
		matrix(block+"attn_v", c.KVHeads*c.HeadDim, c.Width, c.QKVBias)
		matrix(block+"attn_output", c.Width, c.Heads*c.HeadDim, c.OutBias)
		matrix(block+"ffn_gate", c.FFN, c.Width, c.MLPBias)
		matrix(block+"ffn_up", c.FFN, c.Width, c.MLPBias)
		matrix(block+"ffn_down", c.Width, c.FFN, c.MLPBias)
		if c.QKNorm {
			vector(block+"attn_q_norm.weight", c.HeadDim)
			vector(block+"attn_k_norm.weight", c.HeadDim)
		}
	}
	return tensors
}

// randomShard returns a file of random weights and unit norms.
func randomShard(tb testing.TB, tensors []gguf.Info) []byte {
	var file bytes.Buffer
	w, err := gguf.NewWriter(&file, nil, tensors)
	must(tb, err)
	random := rand.New(rand.NewPCG(3, 4))
	for _, info := range tensors {
		var data []byte
		size := float32(1 / math.Sqrt(float64(info.Cols)))
		for i := range info.Rows * info.Cols {
			value := 2*random.Float32() - 1
			switch {
			case strings.HasSuffix(info.Name, "norm.weight") && info.Type == gguf.F32:
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(1))
			case info.Type == gguf.F32:
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value*size))
			case info.Type == gguf.F16:
				data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(value*size).Bits())
			case info.Type == gguf.Q4_0:
				if i%32 == 0 {
					data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(value*size/4).Bits())
				}
				if i%2 == 0 {
					data = append(data, byte(random.Uint32()))
				}
			case i%32 == 0:
				data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(size/127).Bits())
				fallthrough
			default:
				data = append(data, byte(int8(127*value)))
			}
		}
		_, err := w.Write(data)
		must(tb, err)
	}
	must(tb, w.Close())
	return file.Bytes()
}

func openBytes(tb testing.TB, file []byte, c model.Config, quant model.Quant, pool *Pool) (*Stage, error) {
	path := filepath.Join(tb.TempDir(), "shard.gguf")
	must(tb, os.WriteFile(path, file, 0o600))
	stage, err := Open(path, c, model.Range{End: c.Layers}, quant, pool)
	if err == nil {
		tb.Cleanup(stage.Close)
	}
	return stage, err
}

func randomStage(tb testing.TB, c model.Config, quant model.Quant, pool *Pool) *Stage {
	stage, err := openBytes(tb, randomShard(tb, entryTensors(c, quant)), c, quant, pool)
	must(tb, err)
	return stage
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func wantSame(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("%s: value %d is %g, want %g", what, i, got[i], want[i])
		}
	}
}

// relativeError is the length of the difference over the length of want.
func relativeError(got, want []float32) float64 {
	var difference, length float64
	for i, w := range want {
		d := float64(got[i] - w)
		difference += d * d
		length += float64(w) * float64(w)
	}
	return math.Sqrt(difference / length)
}
