// Package query is the protocol between a client and an entry: one channel for each answer.
// Only token ids cross it. The client tokenizes and decodes.
package query

import (
	"cmp"
	"slices"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/grammar"
	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	maxStops  = 256
	maxRoutes = 3
	maxScope  = 128 // bytes
)

// Line returns the protocol, with limits that fit the model's context.
func Line(c model.Config) wire.Line {
	const bytesPerToken = 10 // in JSON
	size := bytesPerToken*c.Context + 32<<10 + 2*grammar.MaxBytes
	return wire.Line{
		Protocol: wire.ID("query"), MaxPacket: size, MaxQueue: size + 1<<20,
		Opens: wire.Rate{PerSecond: 50, Burst: 200}, Packets: wire.Rate{PerSecond: 50_000, Burst: 50_000},
	}
}

// The packets.
const (
	KindRequest  = wire.FirstKind + iota // client: Request. Closing the channel cancels it.
	KindAccepted                         // entry: an empty object, when the request has a route and its prompt is charged
	KindToken                            // entry: Token
	KindDone                             // entry: Done
)

// A Request asks for tokens to follow a prompt.
type Request struct {
	// Prompt ends with the tokens already received, when an answer is resumed at another entry.
	Prompt    []int32       `json:"prompt"`
	MaxTokens int           `json:"max_tokens"`
	Sampling  sample.Params `json:"sampling"`
	// Stops end the answer. The one that does is sent as its last token.
	Stops []int32 `json:"stops,omitempty"`
	// Routes, if 2 or 3, has each token computed on that many routes, which share no operator, and compared before it is sent.
	Routes int `json:"routes,omitempty"`
	// NoWait has an entry with no route refuse at once, since the client has others to try.
	NoWait bool `json:"no_wait,omitempty"`
	// NoSpeculation has the entry send one token round at a time.
	NoSpeculation bool `json:"no_speculation,omitempty"`
	// Private insists that no holder sees the text. The entry then neither guesses nor uses its prefix cache,
	// since the number of tokens in each product would show where the text repeats itself or an earlier one.
	Private bool `json:"private,omitempty"`
	// CacheScope keeps a client's own users apart: a request resumes only the caches of those with the same scope.
	CacheScope string `json:"cache_scope,omitempty"`
	// Answered counts the tokens at the end of Prompt that are part of the answer. Penalties and Grammar go on from them.
	Answered int `json:"answered,omitempty"`
	// Version is the CID of a tuned version, or undefined for the base model.
	Version cid.Cid `json:"version,omitzero"`
	// Scored, unless empty, asks for no answer, but for the Score of these tokens of the prompt.
	Scored Marks `json:"scored,omitempty"`
	// Revision is the one whose tokenizer made the prompt, and whose price the client has been shown.
	Revision revision.ID `json:"revision,omitempty"`
	Shaping
}

// Copies is how many times each token is computed, and paid for.
func (r Request) Copies() int { return max(r.Routes, 1) }

// Validate returns a refusal if the model cannot answer the request.
func (r Request) Validate(c model.Config) error {
	switch {
	case len(r.Prompt) == 0:
		return wire.Refuse(wire.Invalid, "the prompt is empty; write something")
	case len(r.Prompt) >= c.Context:
		return wire.Refuse(wire.Invalid, "the prompt is too long: it has %d tokens, and the model's context holds %d with the answer; shorten it", len(r.Prompt), c.Context)
	case r.MaxTokens < 1:
		return wire.Refuse(wire.Invalid, "the answer must be allowed at least one token")
	case r.Routes < 0 || r.Routes > maxRoutes:
		return wire.Refuse(wire.Invalid, "an answer is computed on from 1 to %d routes", maxRoutes)
	case r.Answered < 0 || r.Answered >= len(r.Prompt):
		return wire.Refuse(wire.Invalid, "the tokens already answered must follow a prompt")
	case r.Grammar != nil && len(r.Stops) == 0:
		return wire.Refuse(wire.Invalid, "an answer with a grammar needs a stop token to end with")
	case len(r.CacheScope) > maxScope:
		return wire.Refuse(wire.Invalid, "a cache scope has at most %d bytes", maxScope)
	case len(r.Stops) > maxStops:
		return wire.Refuse(wire.Invalid, "a request has at most %d stop tokens", maxStops)
	case slices.ContainsFunc(r.Prompt, func(id int32) bool { return id < 0 || int(id) >= c.Vocab }):
		return wire.Refuse(wire.Invalid, "the prompt has a token outside the model's vocabulary of %d", c.Vocab)
	}
	if err := cmp.Or(r.Sampling.Validate(), r.checkRanges(c)); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	return r.checkScored()
}

// Room is the most tokens that the answer can have.
func (r Request) Room(c model.Config) int { return min(r.MaxTokens, c.Context-len(r.Prompt)) }

// Done follows the last token.
type Done struct {
	// Route is the last one used: a peer for each stage.
	Route []peer.ID `json:"route"`
	// Seats has the holder that each seat used last, in the order of their stage numbers.
	Seats []peer.ID `json:"seats,omitempty"`
	// Rotations counts those of the links in use, while they were in use.
	Rotations int `json:"rotations"`
	// Failovers counts the routes that failed.
	Failovers int `json:"failovers"`
	// Outvoted counts the routes that were dropped because the other two agreed against them.
	Outvoted int `json:"outvoted,omitempty"`
	// Cached counts the prompt's tokens that the ring still held from this client's earlier answers.
	Cached int `json:"cached,omitempty"`
	// Drafted counts the tokens that went round as guesses, and Guessed those of them that were right.
	Drafted int `json:"drafted,omitempty"`
	Guessed int `json:"guessed,omitempty"`
	// Score is there if the request had marks.
	Score *Score `json:"score,omitempty"`
}
