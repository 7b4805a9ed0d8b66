// Package coach is the part of an entry that serves tuners: it runs their lessons round the ring, judges each step, and has checkpoints kept.
package coach

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/escrow"
	"github.com/gimbal/gimbal/internal/train/pieces"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry"
)

const (
	// A tuner has this long for each request, since its route's memory is reserved meanwhile.
	requestTimeout = time.Minute
	// After so many dropped steps in a row, another route is tried.
	maxDropped = 3
)

// Config describes a coach. Every field is required.
type Config struct {
	Entry   *entry.Entry
	Self    folder.Membership
	Host    *p2p.Host
	Members *roster.Roster
	Pieces  *pieces.Store
	Escrow  *escrow.Store
	Log     *slog.Logger
}

// Serve answers tuners at an entry until stop is called, which waits for their sessions to end. ctx gives only its values.
func Serve(ctx context.Context, c Config) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var serving sync.RWMutex
	protocol.Line().Serve(c.Host, c.Members.Guard("clients", custody.Member.IsClient), func(channel *wire.Channel) {
		serving.RLock()
		defer serving.RUnlock()
		err := ctx.Err()
		if err == nil {
			err = (&session{Config: c, channel: channel}).serve(ctx)
		}
		if ctx.Err() != nil {
			err = wire.Refuse(wire.Unavailable, "the entry is stopping")
		}
		channel.Close(err)
	})
	return func() {
		cancel()
		serving.Lock()
		defer serving.Unlock()
	}
}

type session struct {
	Config
	channel  *wire.Channel
	run      pieces.Run
	settings train.Settings
	circuit  *entry.Circuit
	judge    train.GradientGuard
	// kept is the last whole checkpoint, which may be empty.
	kept    protocol.Checkpoint
	dropped int // in a row
}

func (s *session) serve(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := s.checkGrant(); err != nil {
		return err
	}
	requests := make(chan wire.Packet, 1)
	go func() {
		defer cancel() // The tuner has hung up.
		for packet, err := s.channel.Receive(); err == nil; packet, err = s.channel.Receive() {
			select {
			case requests <- packet:
			default:
				s.channel.Close(wire.Refuse(wire.Invalid, "a request must wait for the last one's reply"))
			}
		}
	}()
	defer func() {
		if s.circuit != nil {
			s.circuit.Close()
		}
	}()
	for err == nil {
		select {
		case packet := <-requests:
			err = s.handle(ctx, packet)
		case <-time.After(requestTimeout):
			err = wire.Refuse(wire.Unavailable, "no request came within %s", requestTimeout)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (s *session) checkGrant() error {
	standing, err := s.Members.Standing(s.channel.Peer())
	if err == nil && !standing.Tune {
		return wire.Refuse(wire.Denied, "%v", custody.ErrNoTuning)
	}
	return err
}

func (s *session) handle(ctx context.Context, packet wire.Packet) error {
	if err := s.checkGrant(); err != nil { // A run can outlast it.
		return err
	}
	switch {
	case (packet.Kind == protocol.KindBegin) != (s.circuit == nil):
		return wire.Refuse(wire.Invalid, "a channel begins once, with its first packet")
	case packet.Kind == protocol.KindBegin:
		return wire.On(packet, func(begin protocol.Begin) error { return s.begin(ctx, begin) })
	case packet.Kind == protocol.KindLesson:
		return wire.On(packet, func(lesson train.Minibatch) error { return s.teach(ctx, lesson) })
	case packet.Kind == protocol.KindSave:
		return wire.On(packet, func(save protocol.Save) error { return s.save(ctx, save.Final) })
	}
	return nil
}

func (s *session) begin(ctx context.Context, begin protocol.Begin) (err error) {
	s.run, s.settings, s.judge = pieces.Run{Tuner: s.channel.Peer(), ID: begin.Run}, begin.Settings, begin.From.Judge
	if err := cmp.Or(s.run.Validate(), s.settings.Validate(s.Self.Manifest.Config)); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	resuming := len(begin.From.Pieces) > 0
	if resuming && s.misfit(begin.From.Pieces, false) >= 0 {
		return wire.Refuse(wire.Invalid, "the checkpoint is not of this model and rank")
	}
	if s.circuit, err = s.Entry.OpenCircuit(ctx, s.run.Tuner, s.settings); err != nil {
		return err
	}
	if resuming {
		if err := s.load(ctx, begin.From); err != nil {
			return err
		}
	}
	s.channel.Send(protocol.KindReady, protocol.Ready{Route: s.circuit.Route()})
	return nil
}

func (s *session) teach(ctx context.Context, lesson train.Minibatch) error {
	if err := lesson.Validate(s.Self.Manifest.Config, s.settings); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	if err := s.Entry.Charge(ctx, s.run.Tuner, lesson.Price()); err != nil {
		return err
	}
	s.channel.Send(protocol.KindCharged, struct{}{})
	outcome, err := s.circuit.Teach(lesson)
	if err != nil {
		return err
	}
	var mark protocol.Mark
	if loss := outcome.Loss / float64(lesson.Targets()); loss < math.MaxFloat32 {
		mark.Loss = loss
	}
	if lesson.Rate > 0 {
		if mark.Dropped, err = s.step(lesson, outcome); err != nil {
			return err
		}
	}
	mark.Rotations, mark.Move = s.circuit.Rotations(), s.dropped >= maxDropped || s.circuit.ShouldMove()
	s.channel.Send(protocol.KindMark, mark)
	return nil
}

// step returns why it was dropped, if it was.
func (s *session) step(lesson train.Minibatch, outcome train.Outcome) (dropped string, err error) {
	step, fault := s.judge.Check(lesson, outcome)
	if fault == nil {
		s.dropped = 0
		_, err := s.circuit.Order(func(int) control.Order { return control.Order{Step: &step} })
		return "", err
	}
	s.dropped++
	s.Log.Warn("dropped a training step", "cause", fault.Cause, "sender", p2p.Short(s.circuit.Route()[fault.Stage]))
	if fault.Stage > 0 {
		s.circuit.Suspect(fault.Stage, s.judge)
	}
	return fault.Cause, nil
}
