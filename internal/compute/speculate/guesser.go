// Package speculate guesses an answer's next tokens, so that several can be on their way round the ring at once. It does no I/O.
//
// Guesses never choose a token. Each is drawn from the model's own logits as it would be without them, and a guess
// that equals the draw has merely had its state computed early. So the answer's distribution is unchanged.
package speculate

import "time"

// maxAhead bounds the guesses that are not yet known to be right.
const maxAhead = 48

// A Model is a small model with the same tokenizer.
type Model interface {
	// Next draws the token that follows the text, and gives its probability. ok is false if the model has failed for good.
	Next(text []int32) (token int32, probability float64, ok bool)
	// Unread counts the tokens of the text that Next would have to read, and Read takes in some of them.
	Unread(text []int32) int
	Read(text []int32) (ok bool)
	// TokenTime is how long Next takes with one token unread.
	TokenTime() time.Duration
}

type guess struct {
	// chance is the probability that it is right, given that the guesses before it are.
	chance float64
	// drafted is the record of a draft model's guesses like this one. It is nil for a guess from an n-gram match.
	drafted *odds
	match   match
	sent    bool
}

// A Guesser follows one answer.
type Guesser struct {
	// Sent counts the guesses that went round, and Right those of them that were right.
	Sent, Right int

	limit, frameTokens int
	text               []int32 // the tokens that are known, and then the guesses
	guesses            []guess
	sent               int // of text

	ngrams    ngrams
	lastMatch match // for the newest known token
	model     Model

	matchOdds [len(matchOdds)]odds
	draftOdds [len(draftOdds)]odds
	anyDraft  odds
}

// New starts after a prompt that has been sent. No token is guessed at position limit or beyond, and no frame has more than
// frameTokens; with one, nothing is guessed. model may be nil.
func New(prompt []int32, limit, frameTokens int, model Model) *Guesser {
	return &Guesser{
		limit: limit, frameTokens: frameTokens, text: append(make([]int32, 0, limit+1), prompt...), sent: len(prompt),
		guesses: make([]guess, 0, maxAhead), ngrams: ngrams{earlier: make([]int32, 0, limit+1)}, model: model,
		matchOdds: matchOdds, draftOdds: draftOdds, anyDraft: usualDraftOdds,
	}
}

// Known returns the prompt and the answer so far.
func (g *Guesser) Known() []int32 { return g.text[:len(g.text)-len(g.guesses)] }

// Confirm takes the answer's next token, and reports whether that token is already on its way round.
// If it is not, whatever is on its way is wrong.
func (g *Guesser) Confirm(token int32) (sent bool) {
	known := g.Known()
	// Matches are scored even when they are not sent, which costs nothing and shows when they begin to pay.
	g.ngrams.index(known)
	if g.lastMatch = g.ngrams.find(known, g.lastMatch); g.lastMatch.length > 0 {
		g.matchOdds[g.lastMatch.length].note(known[g.lastMatch.position] == token)
	}
	var first guess
	right := len(g.guesses) > 0 && g.text[len(known)] == token
	if len(g.guesses) > 0 {
		first = g.guesses[0]
	}
	if first.drafted != nil {
		first.drafted.note(right)
		g.anyDraft.note(right)
	} else {
		g.anyDraft += (usualDraftOdds - g.anyDraft) / 100 // A model that was given up is tried again in time.
	}
	if !right {
		g.text, g.guesses, g.sent = append(known, token), g.guesses[:0], len(known)
		return false
	}
	g.guesses = append(g.guesses[:0], g.guesses[1:]...)
	if first.sent {
		g.Right++
	}
	return first.sent
}

// Next returns the tokens to send now, if any, and the position of the first. They last until Confirm.
// If an earlier frame is out, Next stops as soon as arrived says that it is back.
func (g *Guesser) Next(c Costs, arrived func() bool) (position int, tokens []int32) {
	leading := g.sent < len(g.Known())
	if g.frameTokens > 1 {
		if !leading {
			g.readAhead(c, arrived)
		}
		g.extend(c, leading, arrived)
	}
	position, known := g.sent, len(g.Known())
	if !leading && (position == len(g.text) || arrived() || !c.follows(g.chance(position-known+1), 0)) {
		return position, nil
	}
	g.sent = min(len(g.text), position+g.frameTokens)
	for at := max(position, known); at < g.sent; at++ {
		g.guesses[at-known].sent = true
		g.Sent++
	}
	return position, g.text[position:g.sent]
}

// chance is that of the first n guesses all being right.
func (g *Guesser) chance(n int) float64 {
	chance := 1.0
	for _, guess := range g.guesses[:n] {
		chance *= guess.chance
	}
	return chance
}

// readAhead has the model catch up while the ring is busy, if the rest of the answer can repay that.
func (g *Guesser) readAhead(c Costs, arrived func() bool) {
	for g.model != nil && !arrived() {
		step, unread := c.shared(g.model.TokenTime().Seconds()), g.model.Unread(g.text)
		gain := float64(g.limit-len(g.text)) * (float64(g.anyDraft)*c.roundTrip() - step - c.row())
		if unread <= g.frameTokens || gain < float64(unread)*rowShare*step {
			return
		}
		if !g.model.Read(g.text) {
			g.model = nil
		}
	}
}

// extend adds guesses for as long as each raises the tokens expected for a second of work.
func (g *Guesser) extend(c Costs, leading bool, arrived func() bool) {
	chance, expected, seconds := 1.0, 1.0, c.roundTrip()
	for _, guess := range g.guesses {
		chance *= guess.chance
		expected, seconds = expected+chance, seconds+c.row()
	}
	// Where frames can follow each other, one is not held back for long.
	var drafting float64
	patience := c.roundTrip()
	if c.Travel > c.Compute {
		if patience = c.Compute.Seconds(); leading {
			patience /= 2
		}
	}
	g.ngrams.index(g.Known())
	for len(g.text) < g.limit && len(g.text)-g.sent < g.frameTokens && len(g.guesses) < maxAhead && (leading || !arrived()) {
		pays := func(next guess, step float64) bool {
			likely, opens := chance*next.chance, !leading && len(g.text) == g.sent
			return likely*seconds > (c.row()+c.shared(step))*expected && (!opens || c.follows(likely, step))
		}
		next, step := g.nextMatch(), 0.0
		if g.model != nil && float64(g.anyDraft) > next.chance && g.model.Unread(g.text) <= g.frameTokens {
			if drafted, took := (guess{chance: float64(g.anyDraft), drafted: &g.anyDraft}), g.model.TokenTime().Seconds(); pays(drafted, took) {
				next, step = drafted, took
			}
		}
		if !pays(next, step) || drafting > 0 && drafting+step > patience || !g.make(next) {
			return
		}
		chance *= g.guesses[len(g.guesses)-1].chance
		expected, seconds, drafting = expected+chance, seconds+c.row()+c.shared(step), drafting+step
	}
}

func (g *Guesser) nextMatch() guess {
	last := g.lastMatch
	if len(g.guesses) > 0 {
		last = g.guesses[len(g.guesses)-1].match
	}
	found := g.ngrams.find(g.text, last)
	return guess{chance: float64(g.matchOdds[found.length]), match: found}
}

func (g *Guesser) make(next guess) (ok bool) {
	token := g.text[next.match.position]
	if next.drafted != nil {
		var probability float64
		if token, probability, ok = g.model.Next(g.text); !ok {
			g.model = nil
			return false
		}
		next.drafted = &g.draftOdds[min(max(int(probability*float64(len(draftOdds))), 0), len(draftOdds)-1)]
		next.chance = float64(*next.drafted)
	}
	g.text, g.guesses = append(g.text, token), append(g.guesses, next)
	return true
}
