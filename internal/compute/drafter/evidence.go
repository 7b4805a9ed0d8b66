package drafter

const (
	// lookBack is how many of a text's last tokens are searched, and maxMatch the longest match that is told from a longer.
	lookBack = 2048
	maxMatch = 12
	// orders are the lengths of ending by which phrases are found: one token, two, three, and as many as any phrase shares.
	orders = 4
)

// A clue is what speaks for one token, besides the network.
type clue struct {
	token int32
	// It is in the text so many times, the last of them so far back.
	count, distance int32
	// It followed the text's last token so many times, and at best so many of its last tokens, that far back.
	followed, match, matchDistance int32
	// skipped is the most tokens before the last that it followed, with some other token between.
	skipped int32
	// odds are its mean probability after the phrases of each order.
	odds   [orders]float32
	chosen bool
}

// evidence gathers the clues to what follows a text.
type evidence struct {
	clues []clue
	index []int32 // for each token, one more than the place of its clue

	followed, match, matchDistance int32 // the clues' sum, and their best
	phrases                        [orders]int
	longestOrder                   int
}

// of returns a token's clue, which lasts until the next call.
func (e *evidence) of(token int32) *clue {
	if e.index[token] == 0 {
		e.clues = append(e.clues, clue{token: token})
		e.index[token] = int32(len(e.clues))
	}
	return &e.clues[e.index[token]-1]
}

// gather leaves the text's tokens first among the clues, the latest first.
func (e *evidence) gather(text []int32, known phrases) {
	for i := range e.clues {
		e.index[e.clues[i].token] = 0
	}
	*e = evidence{clues: e.clues[:0], index: e.index}
	e.searchText(text[max(len(text)-lookBack, 0):])
	for agreed, token := range ending(text) {
		narrower := known.narrow(agreed, token)
		if len(narrower) == 0 {
			break
		}
		if known, e.longestOrder = narrower, agreed+1; agreed < orders-1 {
			e.readPhrases(agreed, known)
		}
	}
	if e.longestOrder > 0 {
		e.readPhrases(orders-1, known)
	}
}

func (e *evidence) searchText(text []int32) {
	for at := len(text) - 1; at >= 0; at-- {
		c, distance := e.of(text[at]), int32(len(text)-at)
		if c.count++; c.count == 1 {
			c.distance = distance
		}
		match := commonSuffix(text[:at], text)
		if match == 0 {
			c.skipped = max(c.skipped, commonSuffix(text[:max(at-1, 0)], text[:len(text)-1]))
			continue
		}
		c.followed++
		e.followed++
		if match > c.match {
			c.match, c.matchDistance = match, distance
		}
		if match > e.match {
			e.match, e.matchDistance = match, distance
		}
	}
}

// commonSuffix takes the shorter text first.
func commonSuffix(a, b []int32) int32 {
	n := 0
	for n < min(len(a), maxMatch) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return int32(n)
}

func (e *evidence) readPhrases(order int, alike phrases) {
	e.phrases[order] = len(alike)
	n := min(len(alike), phraseSample)
	for i := range n {
		p := &alike[i*len(alike)/n]
		for k, odds := range p.Odds {
			if odds > 0 {
				e.of(p.Followers[k]).odds[order] += float32(odds) / float32(255*n)
			}
		}
	}
}

// blend is a rough probability by the phrases alone.
func (c *clue) blend() float32 { return c.odds[0] + c.odds[1] + c.odds[2] + c.odds[3] }

const featureCount = 40

// shared fills the features that all of a row's candidates have alike, and returns their number.
func (e *evidence) shared(features []float32, guessed bool, peak float32) int {
	f := append(features[:0], 1, truth(guessed), exp(peak), log(1+float32(e.followed))/2, log(1+float32(e.match))/2, float32(e.longestOrder)/4)
	for _, n := range e.phrases {
		f = append(f, log(1+float32(n))/4)
	}
	return len(f)
}

// describe fills the others. The network gives the token a log-probability, and its favourite has peak.
func (e *evidence) describe(features []float32, c *clue, logProb, peak, frequency float32, listed bool) {
	logProb = min(max(logProb, -16), 1)
	f := append(features[:0], logProb/logProbUnit, exp(logProb), max(logProb-peak, -4)/2, log(1+frequency)/4, truth(listed))
	if c.count > 0 {
		f = append(f, 1, log(float32(c.count)), 2/sqrt(float32(c.distance)), log(float32(c.distance))/4, truth(c.distance == 1),
			truth(frequency < 8), log(1+float32(c.skipped)))
	}
	if c.match > 0 {
		f = append(f, 1, float32(c.followed)/float32(e.followed), log(float32(c.followed)), log(float32(c.match)), truth(c.match == e.match),
			truth(c.matchDistance == e.matchDistance), log(float32(c.matchDistance))/4)
	}
	clear(features[len(f):])
	f = features[len(features)-2*orders:]
	for order, odds := range c.odds {
		if odds > 0 {
			f[2*order], f[2*order+1] = 2*sqrt(odds), log(1+200*odds)/3
		}
	}
}
