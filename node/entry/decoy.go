package entry

import (
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	maxDecoyFrame    = 64 // tokens of chat template
	maxDecoyQuestion = 16
	minDecoySteps    = 6
	maxDecoySteps    = 12
	maxDecoyTokens   = maxDecoyFrame + maxDecoyQuestion + maxDecoySteps
	maxDecoyPool     = 1024
)

// A decoy is an audit's session.
type decoy struct {
	prompt []int32
	steps  int
	// frames is the answer, as it was sent.
	frames [][]int32
}

// decoys makes prompts that begin as real ones do, with the chat template, and go on with the model's own earlier words.
// No client's text is ever used.
type decoys struct {
	codec  func() (*text.Codec, error)
	config model.Config

	framed         bool
	prefix, suffix []int32
	pool           []int32
}

func (d *decoys) next() *decoy {
	if !d.framed {
		if codec, err := d.codec(); err == nil {
			d.prefix, d.suffix = chatFrame(codec, d.config.Vocab)
		}
		d.framed = true
	}
	length := maxDecoyQuestion/2 + rand.N(maxDecoyQuestion/2)
	for len(d.pool) < length {
		d.pool = append(d.pool, rand.Int32N(int32(d.config.Vocab)))
	}
	prompt := slices.Concat(d.prefix, d.pool[rand.N(len(d.pool)-length+1):][:length], d.suffix)
	steps := min(minDecoySteps+rand.N(maxDecoySteps-minDecoySteps+1), d.config.Context-1)
	return &decoy{prompt: prompt[:min(len(prompt), d.config.Context-steps)], steps: steps}
}

// guesses sometimes returns a few tokens to follow a drawn one, so that frames with guesses in them are audited too.
func (d *decoys) guesses(most int) []int32 {
	n := min(max(rand.N(6)-3, 0), most)
	return d.pool[rand.N(len(d.pool)-n+1):][:n]
}

func (d *decoys) keep(frames [][]int32) {
	for _, frame := range frames {
		d.pool = append(d.pool, frame[0])
	}
	d.pool = d.pool[max(len(d.pool)-maxDecoyPool, 0):]
}

// chatFrame returns the tokens that the template puts before and after a user's message, or none if there is no template.
func chatFrame(codec *text.Codec, vocab int) (prefix, suffix []int32) {
	a, errA := codec.EncodeChat([]text.Message{{Role: "user", Content: "a"}})
	b, errB := codec.EncodeChat([]text.Message{{Role: "user", Content: "b"}})
	if errA != nil || errB != nil || len(a) != len(b) || slices.ContainsFunc(a, func(id int32) bool { return int(id) >= vocab }) {
		return nil, nil
	}
	for i := range a {
		if a[i] != b[i] {
			suffix = a[i+1:][:min(len(a)-i-1, maxDecoyFrame/4)]
			return a[:min(i, maxDecoyFrame-len(suffix))], suffix
		}
	}
	return nil, nil
}
