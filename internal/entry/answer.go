package entry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/query"
	"github.com/gimbal/gimbal/internal/sample"
	"github.com/gimbal/gimbal/internal/wire"
)

const requestTimeout = 30 * time.Second

var errStopping = wire.Refuse(wire.Unavailable, "the entry is stopping")

func (e *Entry) serveClient(channel *wire.Channel) {
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	request, err := readRequest(channel)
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

func readRequest(channel *wire.Channel) (request query.Request, err error) {
	late := time.AfterFunc(requestTimeout, func() { channel.Close(wire.Refuse(wire.Invalid, "no request came within %s", requestTimeout)) })
	defer late.Stop()
	packet, err := channel.Receive()
	if err != nil {
		return request, err
	}
	if packet.Kind != query.KindRequest {
		return request, wire.Refuse(wire.Invalid, "the first packet must be a request")
	}
	err = packet.Decode(&request)
	return request, err
}

func (e *Entry) answer(ctx context.Context, channel *wire.Channel, request query.Request) error {
	client, config := channel.Peer(), e.Self.Manifest.Config
	if err := request.Validate(config); err != nil {
		return err
	}
	if e.Links.View().Stale {
		return errStale
	}
	if err := asDenial(e.Ledger.Admit(client, len(request.Prompt))); err != nil {
		return err
	}
	leave, err := e.gate.enter(ctx, client)
	if err != nil {
		return err
	}
	defer leave()
	room := request.Room(config)
	course := e.newCourse(len(request.Prompt) + room)
	defer course.close()
	// Nothing is charged while there is no route. Any other failure here is one that extend will get round.
	if err := course.open(ctx); err != nil && !errors.As(err, new(*hopError)) {
		return err
	}
	if err := asDenial(e.Ledger.Earn(client, len(request.Prompt), 0)); err != nil {
		return err
	}
	channel.Send(query.KindAccepted, struct{}{})

	sampler, logits := sample.New(request.Sampling), make([]float32, config.Vocab)
	for fresh := request.Prompt; room > 0; room-- {
		state, err := course.extend(ctx, fresh...)
		if err != nil {
			return err
		}
		if err := e.Stage.Logits(state, logits); err != nil {
			return err
		}
		token, err := sampler.Pick(logits, len(course.tokens))
		if err != nil {
			return err
		}
		if err := asDenial(e.Ledger.Earn(client, 1, 0)); err != nil {
			return err
		}
		channel.Send(query.KindToken, query.Token{ID: token})
		if fresh = []int32{token}; slices.Contains(request.Stops, token) {
			break
		}
	}
	channel.Send(query.KindDone, query.Done{Route: course.lap.peers(), Rotations: course.rotations + course.lap.rotations, Failovers: course.failovers})
	return nil
}

// asDenial marks the ledger's reasons as ones that another attempt here will not change.
func asDenial(err error) error {
	if err == nil || wire.CodeOf(err) != "" {
		return err
	}
	return wire.Refuse(wire.Denied, "%v", err)
}
