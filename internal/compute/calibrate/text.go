package calibrate

import (
	_ "embed"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
)

// DefaultText is a model-written mixture of prose, chat, code and mathematics, mostly in English.
//
//go:embed text.txt
var DefaultText string

const (
	windowTokens = 512
	windowBytes  = 1800 // of text for each window, until there are maxWindows
	maxWindows   = 32
	excerptBytes = 8 << 10 // more than a window's tokens can cover
	leastTokens  = 1000
	maxFileBytes = 64 << 20
)

// ReadText reads a text file as an editor may have saved it.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is over %d MiB; a sample of 100 kB is enough", path, maxFileBytes>>20)
	}
	return text.Plain(path, data)
}

// Windows tokenizes excerpts from all over a text. If the model can chat, every other one is framed as its answer.
func Windows(codec *text.Codec, c model.Config, passage string) ([][]int32, error) {
	passage = strings.TrimSpace(passage)
	count := min(len(passage)/windowBytes+1, maxWindows)
	windows, total := make([][]int32, 0, count), 0
	// A template that cannot be rendered is no reason to fail: raw text serves as well.
	opening, _ := codec.Render(text.Chat{Messages: []text.Message{{Role: "user", Content: "Tell me something."}}}, time.Unix(0, 0).UTC())
	for i := range count {
		excerpt := passage[i*len(passage)/count : (i+1)*len(passage)/count]
		excerpt = strings.ToValidUTF8(excerpt[:min(len(excerpt), excerptBytes)], "")
		encode := codec.Encode
		if i%2 == 1 && opening != "" {
			encode, excerpt = codec.EncodeRendered, opening+excerpt
		}
		tokens, err := encode(excerpt)
		if err != nil {
			return nil, err
		}
		if tokens = tokens[:min(len(tokens), windowTokens, c.Context)]; len(tokens) > 0 {
			windows, total = append(windows, tokens), total+len(tokens)
		}
	}
	if total < min(leastTokens, 2*c.Context) {
		return nil, fmt.Errorf("the text gives %d tokens, and calibration needs at least %d; give 20 kB or more", total, leastTokens)
	}
	return windows, nil
}
