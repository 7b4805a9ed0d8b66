package entry

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger"
)

const requestTimeout = 30 * time.Second

var errStopping = wire.Refuse(wire.Unavailable, "the entry is stopping")

func (e *Entry) serveClient(channel *wire.Channel) {
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	var request query.Request
	err := channel.Expect(query.KindRequest, requestTimeout, &request)
	if err == nil {
		go func() {
			defer cancel() // The client has hung up, or the answer is over.
			for _, err := channel.Receive(); err == nil; _, err = channel.Receive() {
				continue
			}
		}()
		err = e.answer(ctx, channel, request)
	}
	if e.ctx.Err() != nil && err != nil {
		err = errStopping
	}
	channel.Close(err)
}

func (e *Entry) answer(ctx context.Context, channel *wire.Channel, request query.Request) error {
	client, config := channel.Peer(), e.self.Manifest.Config
	if err := request.Validate(config); err != nil {
		return err
	}
	leave, err := e.admit(ctx, client, len(request.Prompt)*request.Copies())
	if err != nil {
		return err
	}
	defer leave()
	picker, err := e.newPicker(request)
	if err != nil {
		return err
	}
	var earlier *prefix
	asker := owner{client, request.CacheScope, request.Version}
	if request.Copies() == 1 {
		earlier = e.prefixes.take(asker, request.Prompt)
	}
	capacity := len(request.Prompt) + request.Room(config)
	panel := e.newPanel(request, capacity, earlier)
	decoder := e.newDecoder(request, panel, picker, earlier)
	charged, err := e.generate(ctx, channel, request, decoder)
	done, kept := panel.close(decoder.guesser.Known())
	if earlier != nil {
		e.forgetPrefix(earlier) // The route may have changed.
	}
	if decoder.draft != nil {
		decoder.draft.End(kept != nil)
	}
	if kept != nil {
		kept.owner, kept.draft = asker, decoder.draft
		e.prefixes.add(kept)
	}
	e.audits.noteSession(max(charged-done.Cached, 0), capacity, request.Version)
	if err == nil {
		done.Drafted, done.Guessed = decoder.guesser.Sent, decoder.guesser.Right
		channel.Send(query.KindDone, done)
	}
	return err
}

// admit lets a client begin a session with so many tokens, once it has had its turn.
func (e *Entry) admit(ctx context.Context, client peer.ID, tokens int) (leave func(), err error) {
	if e.links.View().Stale {
		return nil, errStale
	}
	if err := e.disk.check(); err != nil {
		return nil, err
	}
	if err := charge(ctx, func() error { return e.ledger.Admit(client, tokens) }); err != nil {
		return nil, err
	}
	return e.gate.enter(ctx, client)
}

// Charge bills a client for tokens that are about to be computed.
func (e *Entry) Charge(ctx context.Context, client peer.ID, tokens int) error {
	if err := e.disk.known(); err != nil {
		return err
	}
	return charge(ctx, func() error { return e.ledger.Earn(client, tokens, 0) })
}

// generate returns how many tokens the client was charged for.
func (e *Entry) generate(ctx context.Context, channel *wire.Channel, request query.Request, decoder *decoder) (charged int, err error) {
	earn := func(tokens int) error {
		tokens *= request.Copies()
		err := e.Charge(ctx, channel.Peer(), tokens)
		if err == nil {
			charged += tokens
		}
		return err
	}
	if err := decoder.panel.open(ctx); err != nil { // Nothing is charged while there is no route.
		return 0, err
	}
	if err := earn(len(request.Prompt)); err != nil {
		return 0, err
	}
	channel.Send(query.KindAccepted, request.Accepted())
	err = decoder.run(ctx, func(token query.Token) error {
		if err := earn(1); err != nil {
			return err
		}
		packet, err := token.Packet()
		if err == nil {
			channel.SendPacket(packet)
		}
		return err
	})
	return charged, err
}

// charge waits a little for a receipt, since an honest burst can outrun them, or for the holders' backups.
// It marks the ledger's other reasons as ones that another attempt here will not change.
func charge(ctx context.Context, attempt func() error) error {
	const pause, tries = 250 * time.Millisecond, 12
	err := attempt()
	for try := 1; (errors.Is(err, ledger.ErrUnpaid) || errors.Is(err, ledger.ErrRecalling)) && try < tries && backoff.Sleep(ctx, pause, nil); try++ {
		err = attempt()
	}
	if errors.Is(err, ledger.ErrUnpaid) { // The next receipt ends it.
		return wire.RefuseBusy(time.Second, "%v", err)
	}
	if err == nil || wire.CodeOf(err) != "" {
		return err
	}
	return wire.Refuse(wire.Denied, "%v", err)
}
