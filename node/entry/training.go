package entry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/node/links"
)

const (
	// A tuner has this long for each request, since its route's memory is reserved meanwhile.
	tunerTimeout = time.Minute
	// After so many dropped steps in a row, another route is tried.
	maxDropped = 3
)

// trainer serves tuners: it runs their minibatches round the ring, checks each step, and has checkpoints kept.
type trainer struct {
	manifest *manifest.Manifest
	host     *p2p.Host
	members  *roster.Roster
	pieces   *versions.PieceStore
	escrow   *versions.Escrow
	log      *slog.Logger

	admission *admission
	sessions  *session.Config
	opener    *opener
	failover  *failover
	topology  *topology
	audits    *audits
	// isReplaced reports whether a later revision is in force.
	isReplaced func() bool
}

// A trainingSession is one stretch of a tuner's run, on one channel and one route.
type trainingSession struct {
	*trainer
	channel  *wire.Channel
	meter    *meter
	run      versions.Run
	settings train.Settings
	route    *trainingRoute // nil until the tuner begins
	guard    train.GradientGuard
	// kept is the last whole checkpoint, which may be empty.
	kept    protocol.Checkpoint
	dropped int // steps in a row
}

func (t *trainer) serve(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup, begin protocol.Begin) (err error) {
	s := &trainingSession{trainer: t, channel: channel, meter: t.admission.newMeter(channel.Peer(), 1)}
	if err := s.checkGrant(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	requests := make(chan wire.Packet, 1)
	helpers.Go(func() {
		defer cancel() // The tuner has hung up.
		for packet, err := channel.Receive(); err == nil; packet, err = channel.Receive() {
			select {
			case requests <- packet:
			default:
				channel.Close(wire.Refuse(wire.Invalid, "a request must wait for the last one's reply"))
			}
		}
	})
	defer func() {
		if s.route != nil {
			s.route.close()
		}
	}()
	for err = s.begin(ctx, begin); err == nil; {
		select {
		case packet := <-requests:
			err = s.handle(ctx, packet)
		case <-time.After(tunerTimeout):
			err = wire.Refuse(wire.Unavailable, "no request came within %s", tunerTimeout)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

func (s *trainingSession) checkGrant() error {
	standing, err := s.members.Standing(s.channel.Peer())
	if err == nil && !standing.Tune {
		return wire.Refuse(wire.Denied, "%v", custody.ErrNoTuning)
	}
	return err
}

func (s *trainingSession) handle(ctx context.Context, packet wire.Packet) error {
	if err := s.checkGrant(); err != nil { // A run can outlast it.
		return err
	}
	switch packet.Kind {
	case protocol.KindBegin:
		return wire.Refuse(wire.Invalid, "a channel begins once, with its first packet")
	case protocol.KindMinibatch:
		return wire.On(packet, func(minibatch train.Minibatch) error { return s.train(ctx, minibatch) })
	case protocol.KindSave:
		return wire.On(packet, func(save protocol.Save) error { return s.save(ctx, save.Final) })
	}
	return nil
}

func (s *trainingSession) begin(ctx context.Context, begin protocol.Begin) error {
	s.run, s.settings, s.guard = versions.Run{Tuner: s.channel.Peer(), ID: begin.Run}, begin.Settings, begin.From.Guard
	if err := cmp.Or(s.run.Validate(), s.settings.Validate(s.manifest.Config)); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	resuming := len(begin.From.Pieces) > 0
	if resuming && s.invalidPiece(begin.From.Pieces, false) >= 0 {
		return wire.Refuse(wire.Invalid, "the checkpoint is not of this model and rank")
	}
	from, err := s.startingVersion(begin)
	if err != nil {
		return err
	}
	leave, err := s.admission.admit(ctx, s.run.Tuner, 1)
	if err != nil {
		return err
	}
	if s.route, err = s.findRoute(ctx, from.CID, s.settings); err != nil {
		leave()
		return err
	}
	s.route.cleanup = append(s.route.cleanup, leave)
	if resuming {
		if err := s.load(ctx, begin.From); err != nil {
			return err
		}
	}
	if err := s.loadVersion(from); err != nil {
		return err
	}
	s.channel.Send(protocol.KindReady, protocol.Ready{Route: s.route.peers()})
	return nil
}

func (s *trainingSession) train(ctx context.Context, minibatch train.Minibatch) error {
	if err := minibatch.Validate(s.manifest.Config, s.settings); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	if err := s.meter.charge(ctx, minibatch.Price()); err != nil {
		return err
	}
	s.channel.Send(protocol.KindCharged, struct{}{})
	outcome, err := s.route.runMinibatch(minibatch)
	if errors.Is(err, links.ErrNotFinite) {
		s.audits.noteDisagreement()
	}
	if err != nil {
		return s.abandon(err)
	}
	var reply protocol.StepResult
	if loss := outcome.Loss / float64(minibatch.Targets()); loss < math.MaxFloat32 {
		reply.Loss = loss
	}
	if minibatch.Rate > 0 {
		if reply.Dropped, err = s.step(minibatch, outcome); err != nil {
			return err
		}
	}
	reply.Rotations, reply.Move = s.route.totalRotations(), s.dropped >= maxDropped || s.shouldMove()
	s.channel.Send(protocol.KindResult, reply)
	return nil
}

// step returns why it was dropped, if it was.
func (s *trainingSession) step(minibatch train.Minibatch, outcome train.Outcome) (dropped string, err error) {
	step, fault := s.guard.Check(minibatch, outcome)
	if fault == nil {
		s.dropped = 0
		_, err := s.order(func(int) control.Order { return control.Order{Step: &step} })
		return "", err
	}
	s.dropped++
	s.log.Warn("dropped a training step", "cause", fault.Cause, "sender", p2p.Short(s.route.peers()[fault.Stage]))
	if fault.Stage > 0 {
		s.suspect(fault.Stage)
	}
	return fault.Cause, nil
}

// order has every stage save, load or step, and returns their results.
func (s *trainingSession) order(orderFor func(stage int) control.Order) ([]control.Result, error) {
	results, err := s.route.order(orderFor, nil)
	return results, s.abandon(err)
}

// shouldMove reports whether a peer of the route is leaving or may no longer be used, or the revision has been replaced.
func (s *trainingSession) shouldMove() bool {
	peers := s.route.peers()
	return s.admission.gate.isDraining() || s.isReplaced() || slices.ContainsFunc(s.topology.holders.snapshot(), func(h holder) bool {
		return slices.Contains(peers, h.ID) && s.topology.unusable(h) != ""
	})
}
