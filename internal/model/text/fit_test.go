package text

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model/text/origin"
)

func TestCheckLengthRefusesNoTextThatFits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{" ", "\n", "the ", "a", "1", "é", "😸", "日本語", "<|im_end|>", "<|eot_id|>", "</s>"}
	for _, name := range []string{"llama2", "llama3", "qwen", "smollm2"} {
		codec := load(t, filepath.Join("testdata", name))
		for _, from := range []func(string) origin.Text{origin.Own, origin.Given} {
			var written strings.Builder
			for written.Len() < 2<<16+100 { // It ends just after a cut, where the count has the least to spare.
				written.WriteString(strings.Repeat(words[random.IntN(len(words))], 1+random.IntN(20)))
			}
			text := from(written.String())
			ids, err := codec.EncodeLayout(text)
			check(t, err)
			if err := codec.CheckLength(text, len(ids)); err != nil {
				t.Errorf("%s: %d tokens do not fit in as many: %v", name, len(ids), err)
			}
			if err := codec.CheckLength(text, len(ids)*9/10); !errors.Is(err, ErrTooLong) {
				t.Errorf("%s: a tenth too many tokens gave %v", name, err)
			}
		}
	}
}
