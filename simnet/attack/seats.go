package attack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
	"github.com/gimbal/gimbal/transform/refresh"
)

// refreshPeriod is long enough that most turns have no refresh on the timer. With the default, joiners would wait many minutes for the disk budget.
const refreshPeriod = 2 * time.Minute

// A siege is one call of HoldSeats.
type siege struct {
	*network
	attacker.Watch
	running  *swarm.Swarm
	recorder *seatRecorder
	haul     attacker.Haul
	// intruders has the seat of each holder that the attacker has run, by name.
	intruders map[string]int

	prompt  []int32
	example train.Sequence
}

func (n *network) HoldSeats(ctx context.Context, watch attacker.Watch, turns ...[]int) (*attacker.Haul, error) {
	if err := n.checkTurns(turns); err != nil {
		return nil, err
	}
	defer n.pauseClocks()()
	s := &siege{network: n, Watch: watch, intruders: map[string]int{}}
	s.recorder = &seatRecorder{layout: n.plain.layout, kept: map[seatEpoch]bool{}}
	if err := s.chooseTexts(ctx); err != nil {
		return nil, err
	}
	err := n.runWith(ctx, refreshPeriod, s.hooksOf, func(running *swarm.Swarm) error {
		s.running = running
		for i, seats := range turns {
			n.options.Progress("holding seats", int64(i), int64(len(turns)))
			if err := s.takeTurn(ctx, seats); err != nil {
				return err
			}
		}
		return nil
	})
	// A revoked holder has run on until now, in case it is told of a later epoch.
	for name, seat := range s.intruders {
		if err == nil {
			err = n.readShares(s.running.Dir(name), seat, func(epoch refresh.Epoch, share []byte) { s.recorder.keepShare(seat, epoch, share) })
		}
	}
	s.haul.Shares = s.recorder.shares
	return &s.haul, err
}

func (n *network) checkTurns(turns [][]int) error {
	if n.plain == nil {
		return errNotBlind
	}
	for _, seats := range turns {
		if len(seats) == 0 || slices.Min(seats) < 1 || slices.Max(seats) > blind.SeatCount {
			return fmt.Errorf("a turn takes seats from 1 to %d, not %v", blind.SeatCount, seats)
		}
		if len(seats) > min(n.options.Reach.AtOnce, 1) && !n.reachLifted {
			return fmt.Errorf("seats %v are beyond this attack's Reach, and no Reach has two at once", seats)
		}
	}
	return nil
}

func (s *siege) hooksOf(name string) node.Hooks {
	for seat := 1; seat <= blind.SeatCount; seat++ {
		if s.intruders[name] == seat || name == publish.FounderDir("", s.manifest.Description, s.seatStage(seat)) {
			return s.recorder.hooks(name, seat)
		}
	}
	return node.Hooks{}
}

func (s *siege) chooseTexts(ctx context.Context) error {
	if s.Client {
		windows, err := s.corpus.scoring(ctx)
		if err != nil {
			return err
		}
		s.prompt = windows[0]
		s.haul.ScoreReader = func(states dense.Matrix, read attacker.Reader) attacker.Reading {
			return scoreReader(windows[:1], []dense.Matrix{states}, read)
		}
	}
	if !s.Tuner {
		return nil
	}
	if s.tunersText == nil {
		var err error
		if s.tunersText, err = s.corpus.private(ctx, s.Lab.Window+1); err != nil {
			return err
		}
	}
	s.example = train.Sequence{Tokens: s.tunersText[:s.Lab.Window], Targets: slices.Clone(s.tunersText[1:])}
	for at := range s.Lab.Window / 3 { // The first third is a question.
		s.example.Targets[at] = engine.NoTarget
	}
	s.haul.ScoreTranscript = func(guess attacker.Transcript) attacker.Accuracy {
		return scoreTranscripts([]train.Sequence{s.example}, []attacker.Transcript{guess})
	}
	return nil
}

func (s *siege) takeTurn(ctx context.Context, seats []int) error {
	var joined []*swarm.Peer
	for _, seat := range seats {
		s.thefts++
		name := fmt.Sprint(intruderPrefix, s.thefts)
		s.intruders[name] = seat
		intruder, err := s.running.Join(ctx, name, s.seatStage(seat))
		if err != nil {
			return err
		}
		joined = append(joined, intruder)
	}
	if err := awaitServing(ctx, append(slices.Clip(joined), s.running.Peer(swarm.Name(0, 1)))); err != nil {
		return err
	}
	if err := s.observe(ctx, seats); err != nil {
		return err
	}
	for _, intruder := range joined {
		if err := s.leave(ctx, intruder); err != nil {
			return err
		}
	}
	return nil
}

func awaitServing(ctx context.Context, peers []*swarm.Peer) error {
	ctx, cancel := context.WithTimeout(ctx, rotationPatience)
	defer cancel()
	for _, p := range peers {
		for !p.Status().Serving {
			if p.Err() != nil || !backoff.Sleep(ctx, 20*time.Millisecond, nil) {
				return fmt.Errorf("%s is not serving (%s): %w", p.Name, p.Status().Why, errors.Join(p.Err(), ctx.Err()))
			}
		}
	}
	return nil
}

func (s *siege) leave(ctx context.Context, intruder *swarm.Peer) error {
	if s.Vanish {
		return s.running.Stop(intruder.Name)
	}
	id, err := peer.Decode(intruder.ID)
	if err != nil {
		return err
	}
	return s.running.WithPublisher(ctx, func(p *publish.Publisher) error {
		_, err := p.Revoke(ctx, []peer.ID{id}, false)
		return err
	})
}

// observe records what the seats get while each party takes its part.
func (s *siege) observe(ctx context.Context, seats []int) error {
	for _, party := range []struct {
		prompt []int32
		seen   *[]attacker.Masked
	}{{s.Prompt, &s.haul.Own}, {s.prompt, &s.haul.Client}} {
		if len(party.prompt) == 0 {
			continue
		}
		err := s.asClient(ctx, s.running, func(ask attacker.Ask) error {
			inputs, _, err := s.recorder.record(seats, len(party.prompt), func() error {
				_, err := ask(ctx, attacker.Request{Prompt: party.prompt, MaxTokens: 1})
				return err
			})
			*party.seen = append(*party.seen, inputs...)
			return err
		})
		if err != nil {
			return err
		}
	}
	if !s.Tuner {
		return nil
	}
	return s.observeTuner(ctx, seats)
}

func (s *siege) observeTuner(ctx context.Context, seats []int) (err error) {
	name := s.newClientName()
	tuner, err := s.running.Client(ctx, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tuner.Close()) }()
	run, err := tuner.OpenTuning(ctx, protocol.Begin{Run: name, Settings: train.Settings{Rank: 1, Window: s.Lab.Window + 1}})
	if err != nil {
		return err
	}
	defer run.Close()
	inputs, gradients, err := s.recorder.record(seats, len(s.example.Tokens), func() error {
		_, err := run.Step(train.Minibatch{Rate: probeRate, Sequences: []train.Sequence{s.example}})
		return err
	})
	s.haul.Tuner, s.haul.Gradient = append(s.haul.Tuner, inputs...), append(s.haul.Gradient, gradients...)
	return err
}
