package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// One request's choices leave room at the entry for other requests.
const choicesAtOnce = 4

// A job is a checked request: n choices for each prompt.
type job struct {
	// shape is for an endpoint with choices, and reply for any other.
	shape               shape
	reply               func(context.Context, http.ResponseWriter) *httpserver.Error
	model               versions.Version
	question            client.Question // without its prompt
	prompts             []prompt
	n                   int
	stream, streamUsage bool
	echo                bool
	// numbered has a stream count its events, and counting asks only for the length of the prompt.
	numbered, counting bool
	toolFormat         string
	newCallReader      func() *callReader // nil without tools
}

type prompt struct {
	ids []int32
	// spell is nil in a chat. Token ids can spell far more than they take to send, so they are spelt only if that is needed.
	spell func() string
}

// A shape is an endpoint's form of reply.
type shape interface {
	names(streamed bool) (idPrefix, kind string)
	choice(d delta, streamed bool) object
}

// A delta is part of a choice. A reply that is not streamed is the sum of those that a stream would have had.
type delta struct {
	first           bool
	reasoning, text []byte
	calls           []call
	odds            []odds
	// stop is the stop text that ended the answer, if one did.
	finish, stop string
	trip         *trip
}

type odds struct {
	piece   string
	logprob float32
	top     []odds
	offset  int // in characters, from the start of the prompt
}

// A trip is what the ring says of an answer. It is not part of OpenAI's API.
type trip struct {
	Route      []peer.ID `json:"route"`
	Seats      []peer.ID `json:"seats,omitempty"`
	Rotations  int       `json:"rotations"`
	Failovers  int       `json:"failovers"`
	Cached     int       `json:"cached"`
	Drafted    int       `json:"drafted"`
	Guessed    int       `json:"guessed"`
	ToolFormat string    `json:"tool_format,omitempty"`
}

// usage counts tokens.
type usage struct{ prompt, cached, written, reasoning, drafted, guessed int }

func (u usage) ofChoices() object {
	return object{
		"prompt_tokens": u.prompt, "completion_tokens": u.written, "total_tokens": u.prompt + u.written,
		"prompt_tokens_details":     object{"cached_tokens": u.cached},
		"completion_tokens_details": object{"reasoning_tokens": u.reasoning, "accepted_prediction_tokens": u.guessed, "rejected_prediction_tokens": u.drafted - u.guessed},
	}
}

func (d *delta) add(more delta) {
	d.first, d.finish, d.trip = d.first || more.first, more.finish, more.trip
	d.reasoning, d.text, d.odds = append(d.reasoning, more.reasoning...), append(d.text, more.text...), append(d.odds, more.odds...)
	for _, c := range more.calls {
		if last := len(d.calls) - 1; last >= 0 && d.calls[last].index == c.index {
			d.calls[last].arguments += c.arguments
		} else {
			d.calls = append(d.calls, c)
		}
	}
}

// run calls emit, from several goroutines, with each choice's deltas in order. The first comes when an entry has taken the choice.
func (g *gateway) run(ctx context.Context, j *job, emit func(index int, d delta) error) (used usage, err error) {
	replies := make([]client.Reply, len(j.prompts)*j.n)
	choices, ctx := errgroup.WithContext(ctx)
	choices.SetLimit(choicesAtOnce)
	for i := range replies {
		choices.Go(func() (err error) {
			replies[i], err = g.runChoice(ctx, j, i, func(d delta) error { return emit(i, d) })
			return err
		})
	}
	if err := choices.Wait(); err != nil {
		return used, err
	}
	for i, reply := range replies {
		if size := len(j.prompts[i/j.n].ids); i%j.n == 0 {
			used.prompt, used.cached = used.prompt+size, used.cached+min(reply.Cached, size)
		}
		used.written, used.reasoning = used.written+len(reply.Tokens), used.reasoning+reply.ReasoningTokens
		used.guessed, used.drafted = used.guessed+reply.Guessed, used.drafted+reply.Drafted
	}
	return used, nil
}

func (g *gateway) runChoice(ctx context.Context, j *job, index int, emit func(delta) error) (client.Reply, error) {
	p, q := j.prompts[index/j.n], j.question
	q.Prompt, q.Version = p.ids, j.model.CID
	q.Sampling.Seed += uint64(index%j.n) << 32 // Apart from the seeds that a caller counts up through.
	var prompted string
	if p.spell != nil && (j.echo || q.Logprobs) {
		prompted = p.spell()
	}
	q.OnAccept = sync.OnceFunc(func() {
		first := delta{first: true}
		if j.echo {
			first.text = []byte(prompted)
		}
		_ = emit(first) // So will the next fail.
	})
	calls := &callReader{onlyWords: true}
	if j.newCallReader != nil {
		calls = j.newCallReader()
	}
	send := func(d delta) error {
		if len(d.reasoning)+len(d.text)+len(d.calls)+len(d.odds) == 0 {
			return nil
		}
		return emit(d)
	}
	offset := characters(prompted)
	reply, err := g.Complete(ctx, q, func(piece client.Piece) error {
		d := calls.push(piece.Text)
		if d.reasoning = []byte(piece.Reasoning); piece.Token != nil && piece.Token.Odds != nil {
			d.odds = []odds{g.odds(*piece.Token, offset)}
			offset += characters(d.odds[0].piece)
		}
		return send(d)
	})
	if err == nil {
		err = send(calls.flush())
	}
	if err != nil {
		return reply, err
	}
	last := delta{finish: reply.FinishReason(), stop: reply.StopText}
	if reply.Stopped && calls.madeCalls() {
		last.finish = "tool_calls"
	}
	if reply.Route != nil {
		last.trip = &trip{reply.Route, reply.Seats, reply.Rotations, reply.Failovers, reply.Cached, reply.Drafted, reply.Guessed, j.toolFormat}
	}
	return reply, emit(last)
}

func (g *gateway) odds(token query.Token, offset int) odds {
	o := odds{piece: g.Codec.Piece(token.ID), logprob: token.Odds.Logprob, offset: offset}
	for _, rival := range token.Odds.Top {
		o.top = append(o.top, odds{piece: g.Codec.Piece(rival.ID), logprob: rival.Logprob})
	}
	return o
}

// envelope returns a function that wraps choices. Every chunk of a stream has the same id and time.
func (g *gateway) envelope(j *job) func(choices []object, t *trip) object {
	prefix, kind := j.shape.names(j.stream)
	id, created := prefix+rand.Text(), time.Now().Unix()
	return func(choices []object, t *trip) object {
		body := object{"id": id, "object": kind, "created": created, "model": j.model.Name, "system_fingerprint": cmp.Or(j.model.CID, g.Manifest.CID).String(), "choices": choices}
		if t != nil {
			body["gimbal"] = t
		}
		return body
	}
}

func (j *job) choice(index int, d delta) object {
	choice := j.shape.choice(d, j.stream)
	choice["index"], choice["finish_reason"] = index, httpserver.OrNull(d.finish)
	return choice
}

func (g *gateway) collect(ctx context.Context, w http.ResponseWriter, j *job) *httpserver.Error {
	sums := make([]delta, len(j.prompts)*j.n)
	used, err := g.run(ctx, j, func(index int, d delta) error {
		sums[index].add(d)
		return nil
	})
	if err != nil {
		return ringError(err)
	}
	choices := make([]object, len(sums))
	for i, sum := range sums {
		choices[i] = j.choice(i, sum)
	}
	body := g.envelope(j)(choices, sums[0].trip)
	body["usage"] = used.ofChoices()
	httpserver.WriteJSON(w, http.StatusOK, body)
	return nil
}
