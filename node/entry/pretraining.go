package entry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/node/audit"
)

// A trainer keeps one task more than the entry can run, and sends them all again after a round that they were late for.
const maxTasks = 2 * (pretrain.MaxRoutes + 1)

var errLate = errors.New("the round closed first")

// A pretrainer serves the publisher's trainer: it runs minibatches on several routes at once and, if it leads, closes the rounds.
type pretrainer struct {
	config    Config
	lineup    *lineup
	gate      *gate
	disk      *disk
	isolation *isolation
	counts    *auditCounts

	// turn is held by the trainer that is served, and guards auditor and the times of audits.
	turn      chan struct{}
	auditor   *audit.Auditor
	auditedAt time.Time
	auditTook time.Duration

	mu         sync.Mutex
	channel    *wire.Channel
	dispatcher *pretrain.Dispatcher
	guard      train.GradientGuard
	dropped    int // minibatches in a row
	// The next audit passes through suspect, if there is one, with the first example of sample. usual is how long that took.
	suspect peer.ID
	sample  pretrain.Task
	usual   time.Duration
}

func newPretrainer(e *Entry) *pretrainer {
	e.config.Coordinator.Shun(e.isolation.hasHolder)
	return &pretrainer{
		config: e.config, lineup: e.lineup, gate: e.gate, disk: e.disk, isolation: e.isolation, counts: &e.auditCounts, turn: make(chan struct{}, 1),
		auditor: audit.New(gradientTolerance), dispatcher: pretrain.NewDispatcher(rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))),
	}
}

func (p *pretrainer) guardPublisher(_ context.Context, from peer.ID) error {
	if from != p.config.Self.Manifest.Publisher {
		return wire.Refuse(wire.Denied, "only the publisher trains the model")
	}
	return nil
}

// takeTurn lets a restarted trainer replace its dead channel, but not displace one that still answers.
func (p *pretrainer) takeTurn(ctx context.Context, channel *wire.Channel) error {
	p.mu.Lock()
	before := p.channel
	p.mu.Unlock()
	if before != nil && before.Err() == nil {
		if before.Answers() {
			return wire.Refuse(wire.Displaced, "a copy of the publisher's folder is training this model; stop that one first")
		}
		before.Close(nil)
	}
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.channel, p.guard, p.auditTook = channel, train.GradientGuard{}, 0
	return nil
}

func (p *pretrainer) serve(ctx context.Context, channel *wire.Channel, helpers *sync.WaitGroup) error {
	var start protocol.Start
	if err := readFirst(ctx, channel, protocol.KindStart, requestTimeout, &start); err != nil {
		return err
	}
	if err := pretrain.Supports(p.config.Self.Manifest); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	record, _ := p.config.Coordinator.Last()
	if start.Role == protocol.Look {
		channel.Send(protocol.KindStarted, protocol.Round{Number: record.Round, Progress: record.Progress})
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	requests := make(chan wire.Packet, maxTasks)
	helpers.Go(func() {
		defer cancel() // The trainer has hung up.
		defer channel.Watch()()
		for packet, err := channel.Receive(); err == nil; packet, err = channel.Receive() {
			select {
			case requests <- packet:
			default:
				channel.Close(errTooManyTasks)
			}
		}
	})
	if err := p.takeTurn(ctx, channel); err != nil {
		return err
	}
	defer func() { <-p.turn }()
	s := &pretrainingSession{pretrainer: p, channel: channel, leads: start.Role == protocol.Lead, finished: make(chan pretrain.Report)}
	if s.leads {
		if _, err := p.lineup.current().router.Fastest(anyNeed, nil); err != nil {
			return wire.Refuse(wire.Unavailable, "%v", p.explainGap(err))
		}
		var err error
		if record, err = p.config.Coordinator.Resume(ctx); err != nil {
			return wire.Refuse(wire.Unavailable, "%v", err)
		}
	}
	channel.Send(protocol.KindStarted, protocol.Round{Number: record.Round, Progress: record.Progress, Crew: s.crew()})
	return s.run(ctx, requests)
}

var errTooManyTasks = wire.Refuse(wire.Invalid, "an entry holds at most %d tasks", maxTasks)

// A pretrainingSession is one trainer's channel.
type pretrainingSession struct {
	*pretrainer
	channel *wire.Channel
	leads   bool

	// Only run's goroutine uses these. The round's tasks end with round.
	queue    []pretrain.Task
	running  int
	finished chan pretrain.Report
	round    context.Context
	endRound context.CancelCauseFunc
}

func (s *pretrainingSession) run(ctx context.Context, requests <-chan wire.Packet) (err error) {
	s.round, s.endRound = context.WithCancelCause(ctx)
	defer s.giveUp()
	for err == nil {
		for len(s.queue) > 0 && s.running < s.queue[0].Crew.RoutesAtEntry() {
			round, task := s.round, s.queue[0]
			s.queue, s.running = s.queue[1:], s.running+1
			go func() { s.finished <- s.runTask(round, task) }()
		}
		select {
		case report := <-s.finished:
			s.report(report)
		case packet := <-requests:
			err = s.handle(ctx, packet)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// report runs on run's goroutine, so that reports leave in the order in which their tasks ended.
func (s *pretrainingSession) report(r pretrain.Report) {
	s.running--
	r.Crew = s.crew()
	s.channel.Send(protocol.KindReport, r)
}

// giveUp ends the round's tasks, and waits for them.
func (s *pretrainingSession) giveUp() {
	for s.endRound(errLate); s.running > 0; {
		s.report(<-s.finished)
	}
	for _, task := range s.queue {
		s.channel.Send(protocol.KindReport, pretrain.Report{ID: task.ID, Failure: errLate.Error(), Late: true})
	}
	s.queue = nil
}

func (s *pretrainingSession) handle(ctx context.Context, packet wire.Packet) error {
	switch {
	case packet.Kind == protocol.KindTask:
		return wire.On(packet, s.take)
	case packet.Kind == protocol.KindGiveUp:
		s.giveUp()
		s.round, s.endRound = context.WithCancelCause(ctx)
		return nil
	case packet.Kind == protocol.KindClosed && !s.leads:
		return wire.On(packet, func(closed protocol.Round) error {
			s.countOwnWork(closed)
			return nil
		})
	case packet.Kind == protocol.KindClose && s.leads:
		return wire.On(packet, func(request protocol.Close) error { return s.close(ctx, request) })
	}
	return wire.Refuse(wire.Invalid, "this entry takes no packet of kind %d now", packet.Kind)
}

func (s *pretrainingSession) take(task pretrain.Task) error {
	c := s.config.Self.Manifest.Config
	if err := cmp.Or(train.CheckWindow(c, task.Window), task.Minibatch.Validate(c, task.Settings())); err != nil {
		return wire.Refuse(wire.Invalid, "%v", err)
	}
	if len(s.queue) == maxTasks {
		return errTooManyTasks
	}
	if s.queue = append(s.queue, task); s.leads && task.Minibatch.Rate > 0 && (s.config.Coordinator.Due(task.Finishes) || s.gate.isDraining()) {
		s.channel.Send(protocol.KindDue, task.Round)
	}
	return nil
}

// close averages the round, pays for what it accepts, and audits while every replica is on the checkpoint.
func (s *pretrainingSession) close(ctx context.Context, request protocol.Close) error {
	tokens := map[peer.ID]int{}
	for _, work := range request.Work {
		tokens[work.Holder] = max(work.Tokens, 0)
	}
	outcome, err := s.config.Coordinator.Close(ctx, tokens, request.Progress)
	if err != nil {
		return wire.Refuse(wire.Unavailable, "the round could not be saved: %v", err)
	}
	closed := protocol.Round{Number: outcome.Round, Progress: outcome.Progress, Bytes: outcome.Bytes}
	for _, v := range outcome.Verdicts {
		work := protocol.Work{Holder: v.Holder, Tokens: v.Tokens}
		if v.Accepted {
			s.pay(v.Holder, v.Stage, v.Tokens)
		} else if work.Rejected = cmp.Or(v.Why, "its change was not accepted"); v.Tokens > 0 && v.Stage > 0 {
			s.noteSuspect(v.Holder)
		}
		closed.Work = append(closed.Work, work)
	}
	for _, evidence := range outcome.Evidence {
		if !s.isolation.hasHolder(evidence.Holder) {
			reason := "its own signatures have isolated it: " + evidence.Fault
			s.isolation.isolate(evidence.Holder, reason)
			closed.Findings = append(closed.Findings, s.describeIsolated(evidence.Holder, reason))
		}
	}
	if finding := s.auditIfDue(ctx, outcome.Round+1); finding != "" {
		closed.Findings = append(closed.Findings, finding)
	}
	closed.Crew = s.crew()
	s.countOwnWork(closed)
	s.channel.Send(protocol.KindClosed, closed)
	return nil
}

func (p *pretrainer) describeIsolated(id peer.ID, reason string) string {
	member, _ := p.config.Members.Member(id)
	return fmt.Sprintf("holder %s of %s gets no more work, since %s; `peernode revoke` removes it for good", p2p.Short(id), cmp.Or(member.Operator, "an unnamed operator"), reason)
}

func (p *pretrainer) countOwnWork(closed protocol.Round) {
	inForce := p.lineup.current()
	for _, work := range closed.Work {
		if work.Holder == p.config.Self.ID && work.Rejected == "" {
			p.config.Ledger.At(inForce.Prices).OwnWork(pretrain.PaidPasses*work.Tokens, inForce.Manifest.Stages[0].Layers.Len())
		}
	}
}

func (p *pretrainer) pay(holder peer.ID, stage, tokens int) {
	if tokens == 0 {
		return
	}
	inForce := p.lineup.current()
	layers := inForce.Manifest.Stages[stage].Layers.Len()
	if stage > 0 {
		p.config.Ledger.At(inForce.Prices).Owe(holder, pretrain.PaidPasses*tokens, layers)
	}
	if err := p.config.Ledger.CountTraining(holder, tokens, layers); err != nil {
		p.config.Log.Warn("cannot record a holder's share of the training", "peer", p2p.Short(holder), "error", err)
	}
}

// crewOf lists the holders that some route passes through, of those that a method of the coordinator gives.
func (p *pretrainer) crewOf(list func(stage int) []peer.ID) pretrain.Crew {
	listed := make(pretrain.Crew, len(p.config.Self.Manifest.Stages))
	for stage := range listed {
		listed[stage] = list(stage)
	}
	crew := make(pretrain.Crew, len(listed))
	crew[0] = slices.DeleteFunc(listed[0], p.isolation.hasHolder)
	for _, c := range p.lineup.current().router.Ring(anyNeed, among(listed)).Crossings() {
		if c.Stage > 0 && !slices.Contains(crew[c.Stage], c.From) {
			crew[c.Stage] = append(crew[c.Stage], c.From)
		}
	}
	for _, holders := range crew {
		slices.Sort(holders)
	}
	return crew
}

// crew is known only to the leader. Holders that the rounds have benched work only if there is no route without them.
func (s *pretrainingSession) crew() pretrain.Crew {
	if !s.leads {
		return nil
	}
	if crew := s.crewOf(s.config.Coordinator.Ready); crew.IsWhole() {
		return crew
	}
	return s.crewOf(s.config.Coordinator.Current)
}
