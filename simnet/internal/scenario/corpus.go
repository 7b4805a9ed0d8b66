package scenario

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/sample"
	"github.com/gimbal/gimbal/internal/text"
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/dense"
)

const (
	// The rest of a longer file is ignored.
	maxTextBytes = 32 << 20
	// Windows are sampled this many at a time, which is far cheaper than one by one.
	sampleBatch = 16
)

// A corpus is the scored windows and, apart from them, the text that an attacker may use.
type corpus struct {
	Options
	window int
	// opening is what sampled windows start with. It is nil if the text is from a file.
	opening       []int32
	scored, train []int32
}

func openCorpus(o Options, modelDir string, window int) (*corpus, error) {
	assets, err := text.ReadAssets(modelDir)
	if err != nil {
		return nil, err
	}
	codec, err := text.New(assets)
	if err != nil {
		return nil, err
	}
	c := &corpus{Options: o, window: window}
	if o.TextFile == "" {
		c.opening, err = codec.Encode("The")
		return c, err
	}
	tokens, err := readTokens(o.TextFile, codec)
	if err != nil {
		return nil, fmt.Errorf("--text: %w", err)
	}
	scored := o.Windows * window
	if len(tokens) < scored+window {
		return nil, fmt.Errorf("%s has %d tokens, and needs %d: %d to score and %d for the attacker; give a longer file or fewer --windows",
			o.TextFile, len(tokens), scored+window, scored, window)
	}
	// A gap keeps the attacker from the rest of the scored article.
	c.scored, c.train = tokens[:scored], tokens[min(max(scored, len(tokens)/10), len(tokens)-window):]
	return c, nil
}

func readTokens(path string, codec *text.Codec) (tokens []int32, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxTextBytes))
	if err != nil {
		return nil, err
	}
	plain := strings.NewReplacer("\r\n", "\n", "\ufeff", "").Replace(string(data))
	return codec.Encode(strings.ToValidUTF8(plain, "\ufffd"))
}

func (c *corpus) scoring(ctx context.Context, truth attack.Pipeline) (_ [][]int32, err error) {
	if c.scored == nil {
		if c.scored, err = c.sample(ctx, truth, 0, c.Windows); err != nil {
			return nil, err
		}
	}
	return slices.Collect(slices.Chunk(c.scored, c.window)), nil
}

func (c *corpus) training(ctx context.Context, truth attack.Pipeline, tokens int) ([]int32, error) {
	tokens = max(tokens, c.window)
	if c.opening != nil && len(c.train) < tokens {
		more, err := c.sample(ctx, truth, c.Windows+len(c.train)/c.window, (tokens-len(c.train)+c.window-1)/c.window)
		if err != nil {
			return nil, err
		}
		c.train = append(c.train, more...)
	}
	return slices.Clone(c.train[:min(tokens, len(c.train))]), nil
}

// sample has the intact model write so many windows, numbered from first, and returns them end to end.
func (c *corpus) sample(ctx context.Context, truth attack.Pipeline, first, count int) (tokens []int32, err error) {
	for done := 0; done < count; done += sampleBatch {
		w := newWriters(truth, c.opening, c.Seed<<24+uint64(first+done), min(sampleBatch, count-done))
		for position := 0; position < c.window-1 && err == nil; position++ {
			if err = ctx.Err(); err == nil {
				err = w.step(position)
			}
			c.Progress("sampling text", int64(done*c.window+(position+2)*len(w.texts)), int64(count*c.window))
		}
		w.free()
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, slices.Concat(w.texts...)...)
	}
	return tokens, nil
}

// writers sample several texts in step.
type writers struct {
	model    attack.Pipeline
	ports    []*engine.Port
	texts    [][]int32
	samplers []*sample.Sampler
	spans    [][]engine.Span // by stage, then text
	inline   *engine.Pool
}

func newWriters(m attack.Pipeline, opening []int32, seed uint64, count int) *writers {
	w := &writers{model: m, spans: make([][]engine.Span, len(m.Copies)), inline: engine.NewPool(1)}
	for i := range count {
		w.texts = append(w.texts, slices.Clone(opening))
		w.samplers = append(w.samplers, sample.New(sample.Params{Temperature: 1, TopK: 100, TopP: 1, Seed: seed + uint64(i)}))
	}
	for stage, held := range m.Copies {
		w.ports = append(w.ports, engine.NewPort(m.Bridges[stage].Data, m.Bridges[stage].Rows, held.Manifest.Quant))
		for range count {
			w.spans[stage] = append(w.spans[stage], engine.Span{Cache: held.Engine.NewCache(), Count: 1})
		}
	}
	return w
}

// step feeds each text's token at a position, and draws the next unless the opening has it.
func (w *writers) step(position int) error {
	tokens := make([]int32, len(w.texts))
	for i, written := range w.texts {
		tokens[i] = written[position]
	}
	entry := w.model.Copies[0]
	x, err := entry.Embed(tokens)
	if err != nil {
		return err
	}
	for stage, held := range w.model.Copies {
		for i := range w.spans[stage] {
			w.spans[stage][i].Position = position
		}
		if err := held.Engine.Forward(w.spans[stage], x.Data); err != nil {
			return err
		}
		w.ports[stage].Apply(w.inline, x.Data, x.Data)
	}
	if position+1 < len(w.texts[0]) {
		return nil
	}
	return w.draw(x, position)
}

func (w *writers) draw(x dense.Matrix, position int) error {
	var failed error
	err := w.model.Copies[0].Logits(x, func(i int, logits []float32) {
		token, err := w.samplers[i].Pick(logits, position)
		w.texts[i], failed = append(w.texts[i], token), cmp.Or(failed, err)
	})
	return cmp.Or(err, failed)
}

func (w *writers) free() {
	for _, span := range slices.Concat(w.spans...) {
		span.Cache.Free()
	}
}
