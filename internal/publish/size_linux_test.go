package publish

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// writeWideModel writes two layers in the shape of Llama 3's 8B model, with random bf16 weights: 3 GB.
func writeWideModel(b *testing.B, dir string) {
	c := testmodel.Config()
	c.Width, c.FFN, c.Vocab, c.Heads, c.KVHeads, c.HeadDim, c.Layers = 4096, 14336, 128256, 32, 8, 128, 2
	must(b, testmodel.Write(dir, 1)) // for its tokenizer
	config, err := json.Marshal(map[string]any{
		"model_type": c.Architecture, "hidden_size": c.Width, "num_hidden_layers": c.Layers, "intermediate_size": c.FFN,
		"num_attention_heads": c.Heads, "num_key_value_heads": c.KVHeads, "vocab_size": c.Vocab,
		"max_position_embeddings": c.Context, "rms_norm_eps": c.NormEps, "tie_word_embeddings": false,
	})
	must(b, errors.Join(err, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600)))
	entries, size := map[string]any{}, int64(0)
	for _, weight := range c.Weights() {
		entries[weight.Name] = map[string]any{"dtype": "BF16", "shape": weight.Shape, "data_offsets": []int64{size, size + 2*weight.Len()}}
		size += 2 * weight.Len()
	}
	header, err := json.Marshal(entries)
	must(b, err)
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	must(b, err)
	w := bufio.NewWriterSize(file, 1<<20) // Flush reports the errors of its writes.
	_, _ = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	random := rand.NewPCG(1, 2)
	for range size / 8 {
		// Four weights at a time, of either sign and from 2^-7 to 2^-5.
		_, _ = w.Write(binary.LittleEndian.AppendUint64(w.AvailableBuffer(), random.Uint64()&0x80ff80ff80ff80ff|0x3c003c003c003c00))
	}
	must(b, errors.Join(w.Flush(), file.Close()))
}

// BenchmarkPublishWide needs 7 GB of disk in TMPDIR. Depth adds time but no memory, so two layers stand for any number.
func BenchmarkPublishWide(b *testing.B) {
	dir := b.TempDir()
	writeWideModel(b, dir)
	for _, quant := range []model.Quant{model.Q8_0, model.Q4_0} {
		b.Run(string(quant), func(b *testing.B) {
			debug.FreeOSMemory()
			must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // forgets the peak so far
			used := func() (gigabytes, seconds float64) {
				var usage syscall.Rusage
				must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
				return float64(usage.Maxrss) * 1024 / 1e9, float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
			}
			_, began := used()
			for b.Loop() {
				_, err := Publish(b.Context(), Options{Model: dir, Out: b.TempDir(), Stages: 2, Quant: quant, Progress: func(step string, done, total int64) {
					if done == total {
						peak, now := used()
						b.Logf("after %s: %.2f GB, %.0f CPU-s", step, peak, now-began)
					}
				}})
				must(b, err)
			}
			peak, ended := used()
			b.ReportMetric(peak, "peak-GB")
			b.ReportMetric((ended-began)/float64(b.N), "CPU-s/op")
			if peak >= 4 {
				b.Errorf("the peak was %.2f GB resident; want under 4", peak)
			}
		})
	}
}
