package entry

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/node/draft"
	"github.com/gimbal/gimbal/node/entry/session"
)

const requestTimeout = 30 * time.Second

// answers serves clients' requests.
type answers struct {
	manifest      *manifest.Manifest
	stage         *stage.Stage
	draft         *draft.Model // or nil
	drafter       *drafting    // or nil
	noSpeculation bool
	grammars      *grammars

	members   *roster.Roster
	admission *admission
	sessions  *session.Config
	opener    *opener
	failover  *failover
	prefixes  *prefixes
	audits    *audits
	seats     *Seats
}

func (a *answers) serve(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup, request query.Request) error {
	ctx, cancel := context.WithCancel(ctx)
	helpers.Go(func() {
		defer cancel() // The client has hung up, or the answer is over.
		for _, err := channel.Receive(); err == nil; _, err = channel.Receive() {
			continue
		}
	})
	return a.answer(ctx, channel, request)
}

func (a *answers) answer(ctx context.Context, channel *wire.Channel, request query.Request) error {
	client, config := channel.Peer(), a.manifest.Config
	if err := cmp.Or(request.Validate(config), request.Suits(a.manifest)); err != nil {
		return err
	}
	leave, err := a.admission.admit(ctx, client, len(request.Prompt)*request.Copies())
	if err != nil {
		return err
	}
	defer leave()
	if err := request.Permitted(a.manifest.Logprobs); err != nil {
		return err
	}
	if len(request.Scored) > 0 {
		return a.score(ctx, channel, request)
	}
	picker, err := newPicker(request, a.grammars)
	if err != nil {
		return err
	}
	asker, capacity := a.ownerOf(client, request), len(request.Prompt)+request.Room(config)
	terms := session.Request{Need: session.Need{Version: request.Version}, Prompt: len(request.Prompt), Capacity: capacity, Switch: config.RopeSwitch(), NoWait: request.NoWait}
	meter := a.admission.newMeter(client, request.Copies())
	request.NoSpeculation = request.NoSpeculation || meter.spendsEarnings // It would have to pay for the wrong guesses.
	var carrier carrier
	var earlier *prefix
	if request.Copies() == 1 {
		if !request.Private {
			earlier = a.prefixes.take(asker, request.Prompt)
		}
		carrier = a.newSingleRoute(terms, earlier, meter)
	} else {
		carrier = a.newVote(terms, meter)
	}
	decoder := a.newDecoder(request, carrier, picker, earlier)
	retries := a.seats.retries.Load()
	err = generate(ctx, channel, request, decoder, meter)
	known := decoder.guesser.Known()
	if request.Private {
		known = nil
	}
	done, kept := carrier.close(known)
	if earlier != nil && earlier.draft != nil {
		earlier.draft.Forget()
	}
	if decoder.draft != nil {
		decoder.draft.End(kept != nil)
	}
	if kept != nil {
		kept.owner, kept.draft = asker, decoder.draft
		a.prefixes.add(kept)
	}
	a.audits.noteSession(max(meter.Charged-done.Cached, 0), capacity, request.Version)
	if err == nil {
		done.Drafted, done.Guessed = decoder.guesser.Sent, decoder.guesser.Right
		done.Seats, done.Failovers = a.seats.latest(), done.Failovers+int(a.seats.retries.Load()-retries)
		channel.Send(query.KindDone, done)
	}
	return err
}

func (a *answers) ownerOf(client peer.ID, request query.Request) owner {
	return owner{client, request.CacheScope, request.Version, a.audits.isolation.verdictsSoFar() + len(a.members.Revocations())}
}

func (a *answers) newSingleRoute(request session.Request, earlier *prefix, meter *meter) *singleRoute {
	r := &singleRoute{request: request, opener: a.opener, failover: a.failover, meter: meter, cache: newName()}
	if earlier != nil {
		r.cache, r.keepers = earlier.cache, slices.Clone(earlier.route)
		request.Prefix = &session.Prefix{Peers: earlier.route, Tokens: len(earlier.tokens)}
	}
	r.session = session.New(a.sessions, request)
	return r
}

func (a *answers) newVote(request session.Request, meter *meter) *vote {
	v := &vote{rules: session.NewVote(a.sessions, request, meter.Routes, audit.ToleranceOf(a.manifest.Description)), disagreed: a.audits.noteDisagreement}
	for i := range meter.Routes {
		v.routes = append(v.routes, &singleRoute{session: v.rules.Session(i), request: request, opener: a.opener, failover: a.failover, meter: meter, cache: newName()})
	}
	return v
}

// generate sends the client each token once it has been charged for it.
func generate(ctx context.Context, channel *wire.Channel, request query.Request, decoder *decoder, meter *meter) error {
	if err := decoder.carrier.open(ctx); err != nil { // Nothing is charged while there is no route.
		return err
	}
	if err := meter.charge(ctx, len(request.Prompt)); err != nil {
		return err
	}
	channel.Send(query.KindAccepted, struct{}{})
	return decoder.run(ctx, func(token query.Token) error {
		if err := meter.charge(ctx, 1); err != nil {
			return err
		}
		packet, err := token.Packet()
		if err == nil {
			channel.SendPacket(packet)
		}
		return err
	})
}
