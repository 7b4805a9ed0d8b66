package entry

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/compute/drafter"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/routing"
)

const (
	writers = 32
	// A question ends with the first sentence that takes it past shortQuestion tokens.
	shortQuestion, maxQuestion = 8, 40
	maxAnswer                  = 112
)

var errWritten = errors.New("the round's text is written")

// An author has the ring write conversations. The model is given only the start of its template and a few words, so it makes up the user's
// turn too (Xu et al., 2024: Magpie). A model with no template just writes.
type author struct {
	model  drafter.Model
	prober *prober
	disk   *disk
	codec  func() (*text.Codec, error)
}

// A writing is many conversations at once on one route.
type writing struct {
	*author
	route          routing.Route
	codec          *text.Codec
	prefix, suffix []int32
	// left counts down the tokens that may still go round.
	left  atomic.Int64
	count func(tokens int)

	mu       sync.Mutex
	passages []*drafter.Passage
}

// write sends up to so many tokens round. It tells sent of each, and returns what it has, even of conversations
// that it broke off. Its error is errWritten if nothing went wrong.
func (a *author) write(ctx context.Context, tokens int64, sent func(tokens int)) (_ []*drafter.Passage, err error) {
	w := &writing{author: a, count: sent}
	w.left.Store(tokens)
	if err = w.prepare(ctx); err == nil {
		ctx, stop := context.WithCancelCause(ctx)
		var running sync.WaitGroup
		var working atomic.Int32
		working.Store(writers)
		for range writers {
			running.Go(func() {
				// One that finds no room leaves the others to go on.
				if err := w.converse(ctx); working.Add(-1) == 0 || roomOf(err) == session.Unrelated {
					stop(err)
				}
			})
		}
		running.Wait()
		err = context.Cause(ctx)
		stop(nil)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if fault, ok := errors.AsType[*session.Fault](err); ok && roomOf(err) == session.Unrelated {
		a.prober.router.Suspect(fault.Suspects...)
	}
	return w.passages, err
}

// prepare finds a route that other entries are not using, and that computes the canary rightly.
func (w *writing) prepare(ctx context.Context) (err error) {
	if w.codec, err = w.author.codec(); err != nil {
		return err
	}
	c := w.prober.opener.manifest.Config
	if w.prefix, w.suffix = chatTemplate(w.codec, c.Vocab); len(w.prefix) == 0 || len(w.prefix)+maxQuestion+len(w.suffix) >= c.Context {
		w.prefix, w.suffix = nil, nil
	}
	w.route, err = w.prober.router.Fastest(session.Need{}, func(h *routing.Holder) bool { return h.Sessions == 0 })
	if err := cmp.Or(err, w.disk.check()); err != nil {
		return err
	}
	if !w.spend(len(w.prober.canary.Prompt)) {
		return errWritten
	}
	return w.prober.tryCanary(ctx, w.route)
}

func (w *writing) spend(tokens int) bool {
	if w.left.Add(-int64(tokens)) >= 0 {
		w.count(tokens)
		return true
	}
	w.left.Add(int64(tokens))
	return false
}

// converse holds one conversation after another. Each begins with the last one's cache of the template.
func (w *writing) converse(ctx context.Context) error {
	opener := *w.prober.opener
	opener.borrows = true
	capacity := min(max(len(w.prefix), 1)+maxQuestion+len(w.suffix)+maxAnswer, opener.manifest.Config.Context)
	cache, template := newName(), max(len(w.prefix)-1, 0)
	defer opener.forgetCache(cache, peersOf(w.route))
	for {
		c := &conversation{writing: w, text: slices.Clone(w.prefix), capacity: capacity}
		if len(c.text) == 0 {
			c.text = slices.Concat(w.codec.Opening(), []int32{rand.Int32N(int32(min(w.codec.Size(), w.model.Vocab)))})
		}
		p, err := opener.openPipeline(ctx, w.route, pipelineTerms{prompt: len(c.text), tokens: capacity, cache: cache, resume: slices.Repeat([]int{template}, len(w.route))})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(p.holdings, func(h session.Holding) bool { return h.Tokens < template || h.Resumable(template) < template }) {
			c.sent = template
		}
		c.probe = &probe{p, session.NewWindow(w.prober.router, limits, w.route, slices.Repeat(session.Starts{c.sent}, len(w.route)), p.pace)}
		err = c.hold()
		if p.close(err == nil); err != nil {
			return err
		}
	}
}

type conversation struct {
	*writing
	probe          *probe
	text           []int32
	sent, capacity int
}

// hold has a question written freely, for variety, and an answer more as clients ask for them.
func (c *conversation) hold() (err error) {
	question, answer := c.model.NewPassage(false), c.model.NewPassage(true)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.passages = append(c.passages, question, answer)
	}()
	if len(c.prefix) > 0 {
		opening, err := randomOpening(c.codec)
		if err != nil {
			return err
		}
		c.text = append(c.text, opening[:min(len(opening), maxQuestion/2)]...)
		err = c.turn(question, sample.Params{Temperature: 1, MinP: 0.002}, func(last int32) bool {
			length := len(c.text) - len(c.prefix)
			return length == maxQuestion || length >= shortQuestion && strings.ContainsAny(c.codec.Piece(last), ".?")
		})
		if c.text = append(c.text, c.suffix...); err != nil {
			return err
		}
	}
	return c.turn(answer, sample.Params{Temperature: 0.7, MinP: 0.02}, func(int32) bool { return answer.Len() == maxAnswer || len(c.text) > c.capacity })
}

// turn draws tokens until the model stops, or until isLong.
func (c *conversation) turn(passage *drafter.Passage, params sample.Params, isLong func(last int32) bool) error {
	params.Seed = rand.Uint64()
	sampler, head := sample.New(params), c.prober.stage.NewHead()
	for {
		if !c.spend(len(c.text) - c.sent) {
			return errWritten
		}
		state, err := c.probe.await(c.text)
		if c.sent = len(c.text); err != nil {
			return err
		}
		logits, err := head.Logits(state)
		if err != nil {
			return err
		}
		token, err := sampler.Pick(logits, len(c.text))
		if err := cmp.Or(err, passage.Add(c.text, state, logits)); err != nil || slices.Contains(c.codec.Stops(), token) {
			return err
		}
		if c.text = append(c.text, token); isLong(token) {
			return nil
		}
	}
}
