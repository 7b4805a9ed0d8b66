package client

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// DefaultMaxTokens is for a program that sets no limit. Every stage reserves cache for the longest answer, so there must be one.
const DefaultMaxTokens = 4096

// A Question is a request whose answer is wanted as text.
type Question struct {
	query.Request
	// Raw says that the answer continues plain text, and is not a turn of a chat.
	Raw bool
	// Phase is that of a message which the prompt leaves open. For a new turn it is zero.
	Phase text.Phase
	// Flagged has text.Flag come before each of the grammar's markers in a piece's Text.
	Flagged bool
	// StopTexts end the answer, and are left out of it unless KeepStopText. None is empty.
	StopTexts    []string
	KeepStopText bool
	// OnAccept, unless nil, is called from another goroutine whenever an entry takes the request.
	OnAccept func()
}

// A Piece is the whole characters that a token adds, which may be none. Text that was held back to the end has no token.
type Piece struct {
	// Reasoning is what the model thinks before it answers, without its tags. It comes before Text.
	Reasoning, Text string
	Token           *query.Token
}

// A Reply is an answer as text. If a stop text ended it, Stopped is set, Tokens end where it does, and Done may be empty.
type Reply struct {
	Generation
	Reasoning, Text string
	// StopText is the one that ended it, if one did.
	StopText        string
	ReasoningTokens int
}

// FinishReason is "stop" or "length".
func (r Reply) FinishReason() string {
	if r.Stopped {
		return "stop"
	}
	return "length"
}

var errStopText = errors.New("the answer reached a stop text")

// Complete calls onPiece with pieces that add up to the reply's text. An error from it ends the answer, and is returned.
func (c *Client) Complete(ctx context.Context, q Question, onPiece func(Piece) error) (Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	reading := NewReading(c.Codec, q)
	if q.OnAccept == nil {
		q.OnAccept = func() {}
	}
	var thought, said strings.Builder
	var ended error
	emit := func(piece Piece, token *query.Token) {
		thought.WriteString(piece.Reasoning)
		said.WriteString(piece.Text)
		if piece.Token = token; piece != (Piece{}) {
			ended = onPiece(piece)
		}
		if ended == nil && reading.Stop != "" {
			ended = errStopText
		}
		if ended != nil {
			cancel(ended)
		}
	}
	used := 0
	answer, err := c.generate(ctx, q.Request, q.OnAccept, func(token query.Token) {
		if ended != nil {
			return
		}
		if used++; !slices.Contains(q.Stops, token.ID) {
			emit(reading.Push(token.ID), &token)
		}
	})
	if ended == nil {
		emit(reading.Flush(), nil)
	}
	if errors.Is(ended, errStopText) {
		answer.Tokens, answer.Stopped, err = answer.Tokens[:used], true, nil
	} else if ended != nil {
		err = ended
	}
	return Reply{answer, thought.String(), text.Unflag(said.String()), reading.Stop, reading.ReasoningTokens}, err
}

// IsOutOfCredit reports whether an entry refused because the client's credit is spent.
func IsOutOfCredit(err error) bool {
	return wire.CodeOf(err) == wire.NoCredit
}
