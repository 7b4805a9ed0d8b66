package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// An entry whose connection merely broke, or that was not waited for, is tried again this often, with no token in between.
const maxRedials = 2

// A Generation is what came back, even if it then failed.
type Generation struct {
	// Tokens ends with the stop token, if Stopped.
	Tokens  []int32
	Stopped bool
	query.Done
	// Revision is the one that answered.
	Revision *revision.Revision
	// FirstToken and Total are measured from the request.
	FirstToken, Total time.Duration
}

// Generate calls onToken for each token of the answer, exactly once and in order. To end the answer early, cancel ctx.
func (c *Client) Generate(ctx context.Context, request query.Request, onToken func(int32)) (Generation, error) {
	return c.generate(ctx, request, func() {}, func(token query.Token) { onToken(token.ID) })
}

// generate calls onAccept, from another goroutine, whenever an entry takes the request.
func (c *Client) generate(ctx context.Context, request query.Request, onAccept func(), onToken func(query.Token)) (Generation, error) {
	request.Private = request.Private || c.private
	if err := cmp.Or(request.Validate(c.Manifest.Config), request.Suits(c.Manifest), request.Permitted(c.Manifest.Logprobs)); err != nil {
		return Generation{Revision: c.revision}, err
	}
	request.MaxTokens = request.Room(c.Manifest.Config)
	began := time.Now()
	leave, err := c.queue.enter(ctx)
	if err != nil {
		return Generation{Revision: c.revision}, err
	}
	// A caller that is slow to take tokens must not keep the client from its connection.
	tokens := make(chan query.Token, request.MaxTokens)
	g := generation{client: c, request: request, tokens: tokens, onAccept: onAccept, began: began, deadline: began.Add(answerPatience)}
	go func() {
		defer close(tokens)
		defer leave()
		err = whileBusy(ctx, &g.deadline, func() error { return g.run(ctx) })
		g.Total, g.Revision = time.Since(g.began), g.client.revision
	}()
	for token := range tokens {
		onToken(token)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return g.Generation, err
}

type generation struct {
	Generation
	client   *Client
	request  query.Request
	tokens   chan<- query.Token
	onAccept func()
	began    time.Time
	deadline time.Time // for an entry to stop being busy
}

func (g *generation) complete() bool { return g.Stopped || len(g.Tokens) == g.request.MaxTokens }

// run tries one entry after another. One that has refused is not asked again until another has given tokens.
// The first refusal is the one reported, unless an entry was only busy.
func (g *generation) run(ctx context.Context) error {
	var refusal error
	var refused, broken []peer.ID
	for redials := 0; ctx.Err() == nil; {
		if g.client.Dir.IsFull() {
			return wire.Refuse(wire.Unavailable, "this client's disk is full, so it cannot save its receipts; free some space, and ask again")
		}
		if err := g.client.checkPrice(); err != nil {
			return err
		}
		entry, err := g.client.findEntry(ctx, slices.Concat(refused, broken))
		switch {
		case errors.Is(err, errNoEntry) && len(broken) > 0 && redials < maxRedials:
			broken, redials = nil, redials+1
			continue
		case errors.Is(err, errNoEntry) && refusal != nil:
			return refusal
		case err != nil:
			return err
		}
		before := len(g.Tokens)
		g.request.NoWait = redials == 0 && len(g.client.host.Book.Entries()) > 1
		if err = g.ask(ctx, entry); err == nil || g.complete() {
			return nil
		}
		if wire.CodeOf(err) == wire.Revised && g.moveOn(ctx) {
			continue
		}
		if len(g.Tokens) > before {
			g.Failovers++
			g.deadline = time.Now().Add(answerPatience)
			refusal, refused, broken, redials = nil, nil, nil, 0
		}
		if code := wire.CodeOf(err); code == "" || code == wire.Unavailable && g.request.NoWait {
			broken = append(broken, entry)
		} else if refused = append(refused, entry); refusal == nil || code == wire.Busy {
			refusal = err
		}
	}
	return ctx.Err()
}

// ask has one entry go on from the tokens received so far, so none is sampled twice.
func (g *generation) ask(ctx context.Context, entry peer.ID) error {
	c, request := g.client, g.request
	request.Prompt = slices.Concat(request.Prompt, g.Tokens)
	request.MaxTokens -= len(g.Tokens)
	request.Answered += len(g.Tokens)
	request.Revision = c.revision.ID
	c.payArrears(ctx, entry)
	channel, err := query.Line(c.Manifest.Config).Open(ctx, c.host, entry)
	if err != nil {
		return err
	}
	defer channel.Close(nil)
	defer channel.Watch()()
	defer context.AfterFunc(ctx, func() { channel.Close(nil) })()
	channel.Send(query.KindRequest, request)
	c.discoverEntries()

	unseen := len(request.Prompt) + request.MaxTokens
	owe := func(tokens int) {
		c.ledger.Owe(entry, tokens*request.Copies(), c.Manifest.Prices)
		unseen -= tokens
	}
	for accepted := false; ; {
		packet, err := channel.Receive()
		switch {
		case err != nil:
		case packet.Kind == query.KindAccepted && !accepted:
			accepted = true
			owe(len(request.Prompt))
			g.onAccept()
		case packet.Kind == query.KindToken && accepted:
			if err = g.take(packet); err == nil {
				owe(1)
			}
		case packet.Kind == query.KindDone:
			return wire.On(packet, g.finish)
		}
		if err != nil {
			if wire.CodeOf(err) == "" { // A refusal comes after everything that was charged.
				owe(0) // A doubt counts at the highest price so far, which this may be.
				c.ledger.Doubt(entry, unseen*request.Copies())
			}
			return err
		}
	}
}

func (g *generation) take(packet wire.Packet) error {
	token, err := query.ReadToken(packet)
	if err != nil {
		return err
	}
	if token.ID < 0 || int(token.ID) >= g.client.Manifest.Config.Vocab || g.complete() || g.request.Logprobs != (token.Odds != nil) {
		return wire.Refuse(wire.Failed, "the entry sent a token that cannot be part of this answer")
	}
	if len(g.Tokens) == 0 {
		g.FirstToken = time.Since(g.began)
	}
	g.Tokens = append(g.Tokens, token.ID)
	g.Stopped = slices.Contains(g.request.Stops, token.ID)
	g.tokens <- token
	return nil
}

func (g *generation) finish(done query.Done) error {
	if !g.complete() && len(g.request.Scored) == 0 {
		return wire.AsRefusal(fmt.Errorf("the entry ended the answer after %d tokens", len(g.Tokens)))
	}
	done.Failovers += g.Failovers
	g.Done = done
	return nil
}
