package attack

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	// The rest of a longer file is ignored.
	maxTextBytes = 32 << 20
	// A file is tokenized in pieces, because a codec's limits on size and time are meant for prompts.
	pieceBytes = 32 << 10
)

// A corpus is the scored windows and, apart from them, the text that an attacker may use.
type corpus struct {
	scenarioOptions
	window int
	codec  *text.Codec
	author *textSampler
	// sampler is the author, or nil if the text is from a file.
	sampler       *textSampler
	scored, train []int32
	// given is how much of train the attacker has had.
	given int
}

func (s *Scenario) openCorpus(config model.Config, codec *text.Codec, window int, pool *engine.Pool) (_ *corpus, err error) {
	o := s.options
	c := &corpus{scenarioOptions: o, window: window, codec: codec}
	c.author = &textSampler{scenarioOptions: o, dir: s.dir, config: config, window: window, pool: pool}
	if o.TextFile == "" {
		c.sampler = c.author
		c.sampler.opening, err = codec.Encode("The")
		return c, err
	}
	tokens, err := readTokens(o.TextFile, codec)
	if err != nil {
		return nil, fmt.Errorf("--text: %w", err)
	}
	if s.born != nil {
		return c, c.splitAsTrained(tokens)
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
	plain := strings.ReplaceAll(string(bom.Decode(data)), "\r\n", "\n")
	for plain != "" {
		end := min(len(plain), pieceBytes)
		if space := strings.LastIndexAny(plain[:end], " \n"); end < len(plain) && space > 0 {
			end = space
		}
		piece, err := codec.Encode(strings.ToValidUTF8(plain[:end], "\ufffd"))
		if err != nil {
			return nil, err
		}
		tokens, plain = append(tokens, piece...), plain[end:]
	}
	return tokens, nil
}

func (c *corpus) scoring(ctx context.Context) (_ [][]int32, err error) {
	if c.scored == nil {
		if c.scored, err = c.sampler.write(ctx, 0, c.Windows); err != nil {
			return nil, err
		}
	}
	return slices.Collect(slices.Chunk(c.scored, c.window)), nil
}

func (c *corpus) training(ctx context.Context, tokens int) ([]int32, error) {
	tokens = max(tokens, c.window)
	if c.sampler != nil && len(c.train) < tokens {
		more, err := c.sampler.write(ctx, c.Windows+len(c.train)/c.window, (tokens-len(c.train)+c.window-1)/c.window)
		if err != nil {
			return nil, err
		}
		c.train = append(c.train, more...)
	}
	tokens = min(tokens, len(c.train))
	c.given = max(c.given, tokens)
	return slices.Clone(c.train[:tokens]), nil
}

// private returns a third party's text, which is not scored and which the attacker never gets.
func (c *corpus) private(ctx context.Context, tokens int) ([]int32, error) {
	if c.sampler != nil {
		const firstWindow = 1 << 23 // beyond any that the attacker asks for
		text, err := c.sampler.write(ctx, firstWindow, (tokens+c.window-1)/c.window)
		return text[:min(tokens, len(text))], err
	}
	first, kept := len(c.train)-tokens, max(c.given, c.window)
	if first < kept {
		return nil, fmt.Errorf("the text has %d tokens to spare for the tuner, who needs %d; give a longer --text, or fewer --tokens", len(c.train)-kept, tokens)
	}
	text := c.train[first:]
	c.train = c.train[:first]
	return text, nil
}
