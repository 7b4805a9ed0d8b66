package entry

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
	"github.com/gimbal/gimbal/routing"
)

// After so many drops in a row it is the guard's memory that is wrong.
const forgetGainsAfter = 16

// Every holder can pretrain, whatever engine it serves with.
var anyNeed = session.Need{}

func among(crew pretrain.Crew) session.Filter {
	return func(h *routing.Holder) bool { return h.Stage < len(crew) && slices.Contains(crew[h.Stage], h.ID) }
}

// explainGap says why there is no route, and what would make one.
func (p *pretrainer) explainGap(err error) error {
	inForce := p.lineup.current()
	gap, ok := errors.AsType[*routing.Gap](err)
	if !ok || gap.Unlinked {
		return err
	}
	for _, h := range inForce.topology.holders.snapshot() {
		if why := inForce.topology.unusable(h); h.Stage == gap.Stage && why != "" {
			return fmt.Errorf("holder %s of stage %d cannot work: %s", p2p.Short(h.ID), gap.Stage, why)
		}
	}
	return fmt.Errorf("stage %d has no holder; start one with `peernode serve`, or invite one with `peernode invite --stage %[1]d --operator NAME`", gap.Stage)
}

// onRoute runs work in a session of its own, under the revision in force.
func (p *pretrainer) onRoute(ctx context.Context, route routing.Route, terms pretrain.Terms, work func(*trainingRoute) error) error {
	if err := p.disk.check(); err != nil {
		return err
	}
	run, err := p.config.Pretraining.Begin(ctx, terms)
	if err != nil {
		return err
	}
	defer run.Close()
	opener := p.lineup.current().prober.opener
	r := &trainingRoute{reservation: opener.newReservation(run.Context(), route), run: run, head: run.Head(), onEmbedding: run.EmbedBackward}
	defer r.close()
	r.unbilled, r.patience = true, control.SessionIdle // A holder may have to build its replica first.
	if err := r.connect(opener.links, terms.Settings(), func(open *control.Open) { open.Pretraining = &terms }); err != nil {
		return err
	}
	r.duplex.KeepPrecision()
	// A holder's speed at serving says little of its replica's. The round does not wait for a slow one.
	r.timeout = control.SessionIdle
	r.silence = r.newTimer(session.Silence(route, r.timeout))
	return work(r)
}

// runTask takes a minibatch round a route and, if its gradient passes the guard, has the route's holders step.
func (p *pretrainer) runTask(ctx context.Context, task pretrain.Task) pretrain.Report {
	report, began := pretrain.Report{ID: task.ID}, time.Now()
	router := p.lineup.current().router
	ring := router.Ring(anyNeed, among(task.Crew))
	p.mu.Lock()
	route, err := p.dispatcher.Take(ring, began, func(stage int, id peer.ID) bool { return task.Crew.IsDealt(p.config.Self.ID, task.Round, stage, id) })
	p.mu.Unlock()
	if err != nil {
		if _, unlinked := router.Fastest(anyNeed, nil); unlinked != nil { // A crew has nobody at any stage while one lacks a holder.
			report.Failure = p.explainGap(unlinked).Error()
		} else {
			report.Failure = "the holders of some stage do not have the last checkpoint yet; `peernode status` shows how far each is"
		}
		return report
	}
	err = p.onRoute(ctx, route, task.Terms, func(r *trainingRoute) error {
		outcome, err := r.runMinibatch(task.Minibatch)
		if err != nil {
			return err
		}
		if report.Rotations = r.totalRotations(); task.Minibatch.Rate > 0 {
			step, fault := p.check(task.Minibatch, outcome, r.peers())
			if report.Dropped = fault != nil; report.Dropped {
				return errors.New(fault.Cause)
			}
			// Some holders may have stepped, so the minibatch is done even if this fails.
			_, err = r.order(func(stage int) control.Order { return control.Order{Step: &step, Gather: task.Crew.Gathers(stage)} }, nil)
		}
		report.Loss, report.Route = min(outcome.Loss, math.MaxFloat32), r.peers()
		if math.IsNaN(report.Loss) {
			report.Loss = math.MaxFloat32
		}
		return err
	})
	if err != nil && report.Route == nil {
		report.Failure, report.Late = err.Error(), ctx.Err() != nil
	}
	if fault, ok := errors.AsType[*session.Fault](err); ok && ctx.Err() == nil {
		p.noteFault(fault)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dispatcher.Return(route, time.Since(began)); err == nil && task.Minibatch.Rate > 0 {
		p.sample, p.usual = task, time.Since(began)
	}
	return report
}

// check steers minibatches away from the sender of a bad gradient, and has it audited. That names nobody, since its neighbour's report may be the lie.
func (p *pretrainer) check(minibatch train.Minibatch, outcome train.Outcome, peers []peer.ID) (train.Step, *train.Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	step, fault := p.guard.Check(minibatch, outcome)
	if fault == nil {
		p.dropped = 0
		return step, nil
	}
	p.config.Log.Warn("dropped a minibatch", "cause", fault.Cause, "sender", p2p.Short(peers[fault.Stage]))
	if p.dropped++; p.dropped%forgetGainsAfter == 0 {
		p.guard = train.GradientGuard{}
	}
	if fault.Stage > 0 {
		p.suspect = peers[fault.Stage]
		p.dispatcher.Shun(p.suspect, time.Now())
	}
	return step, fault
}

func (p *pretrainer) noteFault(fault *session.Fault) {
	p.config.Log.Debug("a minibatch failed, and takes another route", "cause", fault)
	if len(fault.Suspects) == 0 {
		return
	}
	if errors.Is(fault, links.ErrNotFinite) { // The last is the one that sent it.
		p.noteSuspect(fault.Suspects[len(fault.Suspects)-1])
	} else {
		p.config.Coordinator.Lost(fault.Suspects[0])
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range fault.Suspects {
		p.dispatcher.Shun(id, time.Now())
	}
}

func (p *pretrainer) noteSuspect(id peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.suspect = id
}
