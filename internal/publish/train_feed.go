package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

const (
	// The held-out loss is taken so often in a run, each time on this share of the run's tokens, within bounds. The last one takes more.
	measurements, sampleShare, lastShare = 20, 400, 2
	leastSample, mostSample, mostLast    = 512, 1 << 14, 1 << 18
	// How often the loop looks at its clocks.
	feedTick = 20 * time.Millisecond
	// After an interrupt, a ring that has been failing for this long is not waited for.
	stopPatience = 10 * time.Second
)

// A fed is an entry that takes tasks.
type fed struct {
	channel *wire.Channel // nil while it is being opened
	// After a failure it gets nothing until restUntil.
	pause     backoff.Backoff
	restUntil time.Time
}

// An arrival is a channel that has opened, its next packet, or its end.
type arrival struct {
	from    peer.ID
	channel *wire.Channel
	packet  wire.Packet
	err     error
}

// A feeder drives a pretrain.Schedule, from one resumed round until the leading entry's channel ends.
type feeder struct {
	*training
	schedule *pretrain.Schedule
	leader   peer.ID
	fed      map[peer.ID]*fed
	arrivals chan arrival
	// asked ends at an interrupt. ctx outlasts it, so that the round can be saved.
	asked, ctx context.Context
	readers    sync.WaitGroup

	// isDue says that the round has enough, and closing is the progress that the leader is saving.
	isDue   bool
	closing *pretrain.Progress
	// isEnding says that the last round is saved, and the last held-out loss has been asked for.
	isEnding bool
}

func (t *training) feed(ctx context.Context, leader *wire.Channel, crew pretrain.Crew) (err error) {
	f := &feeder{training: t, asked: ctx, leader: leader.Peer(), fed: map[peer.ID]*fed{}, arrivals: make(chan arrival)}
	f.schedule, f.fed[f.leader] = pretrain.NewSchedule(t.round, t.from, t.data, crew), newFed(leader)
	var cancel context.CancelFunc
	f.ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer f.readers.Wait()
	defer cancel()
	f.readers.Go(func() { f.read(leader) })
	if t.measured < 0 && !t.from.Finished() {
		f.measure()
	}
	ticker := time.NewTicker(feedTick)
	defer ticker.Stop()
	for last, done := time.Now(), false; err == nil; {
		if done, err = f.advance(); done || err != nil {
			break
		}
		select {
		case a := <-f.arrivals:
			err = f.hear(a)
		case <-ticker.C:
		}
		if now := time.Now(); f.isEnding || t.told != "" {
			last = now
		} else {
			t.result.Busy, last = t.result.Busy+now.Sub(last), now
		}
	}
	if lost := f.schedule.Progress().Done - t.from.Done; err != nil && lost > 0 {
		t.report(t.event(pretrain.Warned, fmt.Sprintf("going back to step %d, which is the last that was saved: %v", t.from.Step(), err)))
	}
	return err
}

func newFed(channel *wire.Channel) *fed {
	return &fed{channel: channel, pause: backoff.Backoff{Min: feedTick, Max: time.Second}}
}

func (f *feeder) deliver(a arrival) {
	select {
	case f.arrivals <- a:
	case <-f.ctx.Done():
	}
}

func (f *feeder) read(channel *wire.Channel) {
	defer context.AfterFunc(f.ctx, func() { channel.Close(nil) })()
	defer channel.Close(nil)
	defer channel.Watch()()
	for a := (arrival{from: channel.Peer()}); a.err == nil; {
		a.packet, a.err = channel.Receive()
		f.deliver(a)
	}
}

// follow brings in the further entries that the leader says are ready.
func (f *feeder) follow() {
	for _, id := range slices.Concat(f.schedule.Crew[:min(len(f.schedule.Crew), 1)]...) {
		if f.fed[id] != nil {
			continue
		}
		f.fed[id] = newFed(nil)
		f.readers.Go(func() {
			channel, _, err := f.entries.start(f.ctx, id, protocol.Follow)
			if err != nil {
				f.entries.find(f.ctx) // It learns addresses.
				backoff.Sleep(f.ctx, quietWait, nil)
				f.deliver(arrival{from: id, err: err})
				return
			}
			f.deliver(arrival{from: id, channel: channel})
			f.read(channel)
		})
	}
}

// advance does whatever is due, and reports whether the run is over.
func (f *feeder) advance() (done bool, err error) {
	s, now := f.schedule, time.Now()
	f.hearRelease()
	if f.closing != nil {
		return false, nil
	}
	interrupted := f.asked.Err() != nil
	if interrupted && (f.from.Finished() || !f.failing.IsZero() && now.Sub(f.failing) > stopPatience) {
		return true, f.asked.Err()
	}
	if f.from.Finished() {
		if done, err := f.end(); done || err != nil {
			return done, err
		}
	} else if !f.releases.isCutting() {
		if interrupted || f.isRoundDue() {
			s.BeginClosing()
		}
		if s.MayClose(now) {
			if f.tellAll(protocol.KindGiveUp, struct{}{}, ""); s.HasWork() {
				return false, f.close()
			}
			if s.Reopen(now); interrupted {
				return true, f.asked.Err()
			}
			f.isDue = false
			return false, nil
		}
	}
	f.follow()
	for id, entry := range f.fed {
		for entry.channel != nil && !interrupted && now.After(entry.restUntil) && (id == f.leader || s.Crew.HasEntry(id)) {
			task, err := s.Next(id, now)
			if err != nil {
				return false, final{err}
			} else if task == nil {
				break
			}
			entry.channel.Send(protocol.KindTask, task)
			if !f.isEnding && !f.releases.isCutting() && f.isRoundDue() {
				s.BeginClosing()
			}
		}
	}
	return false, nil
}

func (f *feeder) tellAll(kind wire.Kind, message any, but peer.ID) {
	for id, entry := range f.fed {
		if entry.channel != nil && id != but {
			entry.channel.Send(kind, message)
		}
	}
}

func (f *feeder) isRoundDue() bool {
	s := f.schedule
	switch {
	case s.Steps() == 0:
		return false
	case f.job.AverageEvery > 0:
		return s.Steps() >= f.job.AverageEvery
	case s.Crew.Routes() == 1: // A round then only saves, so one more changes nothing.
		return f.isDue || f.isMeasureDue(s.Progress()) || f.releases.isDue(f.job, s.Progress())
	}
	return f.isDue
}

func (f *feeder) isMeasureDue(at pretrain.Progress) bool {
	return at.Done-f.measured >= max(at.Tokens/measurements, 20*leastSample)
}

func (f *feeder) measure() {
	f.measured = f.from.Done
	f.schedule.Measure(f.data.HeldOut(int(min(max(f.from.Tokens/sampleShare, leastSample), mostSample))))
}

func (f *feeder) close() (err error) {
	var request protocol.Close
	for id, tokens := range f.schedule.Close() {
		request.Work = append(request.Work, protocol.Work{Holder: id, Tokens: tokens})
	}
	f.closing = new(f.schedule.Progress())
	if request.Progress, err = json.Marshal(f.closing); err == nil {
		f.fed[f.leader].channel.Send(protocol.KindClose, request)
	}
	return err
}

// LastSample is about how many tokens the last held-out loss of a run is taken on.
func LastSample(tokens int64) int { return int(min(max(tokens/lastShare, leastSample), mostLast)) }

// end takes the last held-out loss, and releases the last round unless that is out already.
func (f *feeder) end() (done bool, err error) {
	if !f.isEnding {
		f.isEnding = true
		f.schedule.Measure(f.data.HeldOut(LastSample(f.from.Tokens)))
	}
	switch r := f.releases; {
	case r.isRunning():
	case r.failure != nil && r.tried == f.round && r.tries >= lastTries:
		return true, final{fmt.Errorf("the training is saved, but its release failed; run the same command again to release it: %w", r.failure)}
	case r.released != f.round:
		r.start(f.asked, f.round, f.from.Done)
	default:
		f.result.Revision = r.revision
		return !f.schedule.IsMeasuring(), nil
	}
	return false, nil
}

func (f *feeder) hearRelease() {
	switch r := f.releases; {
	case !r.poll():
	case r.failure == nil:
		f.result.Revision = r.revision
		f.report(pretrain.Event{Kind: pretrain.Released, Step: pretrain.Progress{Settings: f.from.Settings, Done: r.tokens}.Step(), Tokens: r.tokens, Round: r.released, Revision: r.revision})
	case !errors.Is(r.failure, context.Canceled) && r.tries < lastTries:
		f.report(f.event(pretrain.Warned, fmt.Sprintf("a release failed, and the run goes on: %v", r.failure)))
	}
}

func (f *feeder) hear(a arrival) error {
	isLeader := a.from == f.leader
	switch {
	case a.err != nil && isLeader:
		return a.err
	case a.err != nil:
		f.schedule.Lose(a.from)
		delete(f.fed, a.from)
	case a.channel != nil:
		f.fed[a.from].channel = a.channel
	case a.packet.Kind == protocol.KindReport:
		return wire.On(a.packet, func(r pretrain.Report) error { return f.hearReport(a.from, r) })
	case a.packet.Kind == protocol.KindDue && isLeader:
		return wire.On(a.packet, func(round int) error {
			f.isDue = f.isDue || round == f.round+1
			return nil
		})
	case a.packet.Kind == protocol.KindClosed && isLeader && f.closing != nil:
		return wire.On(a.packet, f.hearClosed)
	}
	return nil
}

func (f *feeder) hearReport(from peer.ID, r pretrain.Report) error {
	if from == f.leader && r.Crew != nil {
		f.schedule.Crew = r.Crew
	}
	e, err := f.schedule.Finish(from, r, time.Now())
	if err != nil {
		return final{err}
	}
	switch entry := f.fed[from]; {
	case r.Failure == "":
		entry.pause.Reset()
		f.failing, f.told = time.Time{}, ""
	case r.Late:
		f.result.Retried++
	default:
		if f.noteFailure(r.Failure); len(r.Crew) == 0 || r.Crew.IsWhole() {
			f.result.Retried++
		}
		entry.restUntil = time.Now().Add(entry.pause.Next())
	}
	f.result.Rotations += max(r.Rotations, 0)
	if e.Kind == pretrain.Measured {
		f.result.HeldOut = e.Loss
	}
	if e.Kind != "" {
		f.report(e)
	}
	return nil
}

func (f *feeder) hearClosed(round protocol.Round) error {
	if news := f.data.News(); news != "" {
		f.report(f.event(pretrain.Warned, news))
	}
	f.result.Trained += f.closing.Done - f.from.Done
	f.stored, f.from, f.round, f.closing, f.isDue, f.job.Restart = *f.closing, *f.closing, round.Number, nil, false, false
	f.schedule.Open(round.Number)
	f.tellAll(protocol.KindClosed, protocol.Round{Number: round.Number, Work: round.Work}, f.leader)
	f.schedule.Crew, f.result.Rounds, f.result.Averaged = round.Crew, f.result.Rounds+1, f.result.Averaged+round.Bytes
	for _, work := range round.Work {
		if work.Rejected == "" {
			f.result.Accepted[work.Holder] += int64(work.Tokens)
		} else if f.result.Rejected[work.Holder] += int64(work.Tokens); work.Tokens > 0 && f.rejections[work.Holder] != work.Rejected {
			f.rejections[work.Holder] = work.Rejected
			unpaid := f.event(pretrain.Warned, fmt.Sprintf("holder %s is not paid for round %d: %s", p2p.Short(work.Holder), round.Number, work.Rejected))
			unpaid.Round = round.Number
			f.report(unpaid)
		}
	}
	e := f.event(pretrain.Averaged, "")
	e.Round, e.Routes = round.Number, round.Crew.Routes()
	f.report(e)
	for _, finding := range round.Findings {
		f.report(f.event(pretrain.Warned, finding))
	}
	if !f.from.Finished() && f.asked.Err() == nil {
		if f.isMeasureDue(f.from) {
			f.measure()
		}
		if f.releases.isDue(f.job, f.from) {
			f.releases.start(f.asked, f.round, f.from.Done)
		}
	}
	return nil
}
