package holder

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/links"
)

func (h *Holder) order(u *uplink, order control.Order) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := u.sessions[order.Session]; s != nil {
		select {
		case s.orders <- order:
		default:
			return errors.New("the entry gave an order that its session cannot take now")
		}
	}
	return nil
}

// A stageRun is an *adapters.Run or a *pretraining.Run.
type stageRun interface {
	Obey(context.Context, control.Order, train.Ends) (control.Result, error)
	Close()
}

// train is serve for a training session.
func (h *Holder) train(ctx context.Context, channel *wire.Channel, l *Loaded, open control.Open, orders <-chan control.Order) (wire.Kind, error) {
	if err := h.mayOpen(channel.Peer(), l); err != nil {
		return control.KindOpened, err
	}
	var run stageRun
	var settings train.Settings
	if terms := open.Pretraining; terms != nil {
		replica, err := h.Pretraining.Begin(ctx, *terms)
		if err != nil {
			return control.KindOpened, err
		}
		run, settings, ctx = replica, terms.Settings(), replica.Context()
	} else {
		adapter, err := l.Adapters.Train(*open.Training)
		if err != nil {
			return control.KindOpened, err
		}
		run, settings = adapter, *open.Training
	}
	defer run.Close()
	duplex, err := h.links.OpenDuplex(open.Session, open.In, open.Out, train.Depth(0, len(h.Self.Manifest.Stages)), settings.BatchTokens())
	if err != nil {
		return control.KindOpened, err
	}
	defer duplex.Close()
	defer channel.Watch()()
	channel.Send(control.KindOpened, control.Outcome{Session: open.Session})

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ends := &paidEnds{Duplex: duplex, ctx: ctx, holder: h, prices: l.Prices, entry: channel.Peer(), idle: time.AfterFunc(control.SessionIdle, func() { cancel(errIdle) })}
	defer ends.idle.Stop()
	if ends.unbilled = open.Pretraining != nil; ends.unbilled {
		duplex.KeepPrecision()
	}
	return control.KindLost, ends.follow(run, orders, func(result control.Result) { channel.Send(control.KindResult, result) })
}

// paidEnds bills each batch that comes, either way. Only what the entry has ordered is ever received.
type paidEnds struct {
	*links.Duplex
	ctx    context.Context
	holder *Holder
	prices manifest.Prices
	entry  peer.ID
	idle   *time.Timer
	// unbilled is set in pretraining, which is paid by the round.
	unbilled bool
}

func (e *paidEnds) follow(run stageRun, orders <-chan control.Order, report func(control.Result)) error {
	for {
		select {
		case order := <-orders:
			e.idle.Reset(control.SessionIdle)
			e.ExpectGradients(order.Plan != nil && order.Plan.Learn)
			result, err := run.Obey(e.ctx, order, e)
			if err != nil {
				return err
			}
			result.Session, result.Rotations = order.Session, e.Rotations()
			report(result)
		case <-e.ctx.Done():
			return context.Cause(e.ctx)
		}
	}
}

func (e *paidEnds) ReceiveStates(x []float32) error {
	return e.bill(x, e.Duplex.ReceiveStates(e.ctx, x))
}

func (e *paidEnds) ReceiveGradient(x []float32) error {
	return e.bill(x, e.Duplex.ReceiveGradient(e.ctx, x))
}

func (e *paidEnds) bill(x []float32, err error) error {
	if err != nil {
		return err
	}
	if e.idle.Reset(control.SessionIdle); e.unbilled {
		return e.holder.mayServe(e.entry)
	}
	return e.holder.earn(e.entry, e.prices, len(x)/e.holder.Self.Manifest.Config.Width)
}
