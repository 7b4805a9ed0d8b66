package entry

import (
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	maxAuditTemplate = 64 // tokens of chat template
	maxAuditQuestion = 16
	minAuditSteps    = 6
	maxAuditSteps    = 12
	maxAuditTokens   = maxAuditTemplate + maxAuditQuestion + maxAuditSteps
	maxAuditPool     = 1024
)

// An auditPrompt is the text of one audit, which each of its routes is sent.
type auditPrompt struct {
	tokens []int32
	steps  int
	// frames is the answer, as it was sent.
	frames [][]int32
}

// auditPrompts makes prompts that begin as real ones do, with the chat template, and go on with the model's own earlier words.
// No client's text is ever used.
type auditPrompts struct {
	codec  func() (*text.Codec, error)
	config model.Config

	templated      bool
	prefix, suffix []int32
	pool           []int32
}

func (p *auditPrompts) next() *auditPrompt {
	if !p.templated {
		if codec, err := p.codec(); err == nil {
			prefix, suffix := chatTemplate(codec, p.config.Vocab)
			p.suffix = suffix[:min(len(suffix), maxAuditTemplate/4)]
			p.prefix = prefix[:min(len(prefix), maxAuditTemplate-len(p.suffix))]
		}
		p.templated = true
	}
	length := maxAuditQuestion/2 + rand.N(maxAuditQuestion/2)
	for len(p.pool) < length {
		p.pool = append(p.pool, rand.Int32N(int32(p.config.Vocab)))
	}
	prompt := slices.Concat(p.prefix, p.pool[rand.N(len(p.pool)-length+1):][:length], p.suffix)
	steps := min(minAuditSteps+rand.N(maxAuditSteps-minAuditSteps+1), p.config.Context-1)
	return &auditPrompt{tokens: prompt[:min(len(prompt), p.config.Context-steps)], steps: steps}
}

// guesses sometimes returns a few tokens to follow a drawn one, so that frames with guesses in them are audited too.
func (p *auditPrompts) guesses(most int) []int32 {
	n := min(rand.N(4), most)
	return p.pool[rand.N(len(p.pool)-n+1):][:n]
}

// disguise sends a drawn token and the guesses after it, which all prove right, and names their rows in each frame. As in an answer,
// some follow in frames of guesses alone. On a route that branches they hide among wrong ones, short of position end,
// so that a holder cannot tell which rows of a tree are compared.
func (p *auditPrompts) disguise(b *tree.Builder, tokens []int32, end int, branches bool, send func(f tree.Frame, rows []int) error) error {
	start, rows, parent := b.Len(), []int{0}, uint8(tree.Trunk)
	confirm := func(n int) {
		for _, token := range tokens[b.Len()-start : n] {
			b.Confirm(token)
		}
		parent = tree.Trunk
	}
	decoy := func(right int32) {
		if token := p.pool[rand.N(len(p.pool))]; branches && token != right && rand.N(2) == 0 {
			b.Guess(parent, token)
		}
	}
	b.Prune(tree.Trunk)
	confirm(1)
	for i, token := range tokens[1:] {
		if rand.N(3) == 0 {
			if err := send(b.Take(), rows); err != nil {
				return err
			}
			if rows = nil; rand.N(2) == 0 {
				confirm(i + 1)
			}
		}
		decoy(token)
		rows = append(rows, b.Rows())
		slot := b.Guess(parent, token)
		decoy(token)
		parent = slot
	}
	if start+len(tokens) < end {
		decoy(-1)
	}
	frame := b.Take()
	confirm(len(tokens))
	return send(frame, rows)
}

func (p *auditPrompts) keep(frames [][]int32) {
	for _, frame := range frames {
		p.pool = append(p.pool, frame[0])
	}
	p.pool = p.pool[max(len(p.pool)-maxAuditPool, 0):]
}

// chatTemplate returns the tokens that the template puts before and after a user's message, or none if there is no template.
func chatTemplate(codec *text.Codec, vocab int) (prefix, suffix []int32) {
	a, errA := codec.EncodeChat([]text.Message{{Role: "user", Content: "a"}})
	b, errB := codec.EncodeChat([]text.Message{{Role: "user", Content: "b"}})
	if errA != nil || errB != nil || len(a) != len(b) || slices.ContainsFunc(a, func(id int32) bool { return int(id) >= vocab }) {
		return nil, nil
	}
	for i := range a {
		if a[i] != b[i] {
			return a[:i:i], a[i+1:]
		}
	}
	return nil, nil
}
