package publish

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/internal/train/protocol"
)

// A failure that has lasted this long is worth telling of.
const quietWait = 2 * time.Second

var errLengthUnknown = errors.New("no entry answers to say whether there is a run to resume")

// A training is one call of Train.
type training struct {
	job      pretrain.Job
	report   func(pretrain.Event)
	manifest *manifest.Manifest
	codec    *text.Codec
	entries  *entryFinder
	releases *releaser
	result   pretrain.Result

	data *corpus.Stream
	// stored is the progress that the ring's last round has, and from is where this job goes on after that round.
	stored, from pretrain.Progress
	round        int
	measured     int64 // the tokens at the last held-out loss, or -1

	// failing is since when nothing has been trained, and told is the reason that has been reported.
	failing time.Time
	told    string
	// rejections has the last reason that was reported for not paying each holder.
	rejections map[peer.ID]string
}

// PlanTraining says what Train would do, and changes nothing. If no entry answers, it plans a new run and says so.
func (p *Publisher) PlanTraining(ctx context.Context, job pretrain.Job) (plan pretrain.Plan, answered bool, err error) {
	t, answered, err := p.newTraining(ctx, job, func(pretrain.Event) {})
	if err != nil {
		return plan, false, err
	}
	defer t.data.Close()
	return t.plan(), answered, nil
}

// Train trains every weight through the ring, going on from its last round, and releases revisions on the way and at the end.
// It waits for as long as the ring lacks an entry or a stage. If ctx ends, it saves a round and returns ctx's error.
// Other commands can use the folder meanwhile. Only Close may follow it.
func (p *Publisher) Train(ctx context.Context, job pretrain.Job, report func(pretrain.Event)) (pretrain.Result, error) {
	unlock, err := p.dir.Guard(ctx, "train", 0)
	if errors.Is(err, folder.ErrInUse) {
		err = fmt.Errorf("%s is %w, which is training the model; wait for that to end, or stop it", p.dir, folder.ErrInUse)
	}
	if err != nil {
		return pretrain.Result{}, err
	}
	defer func() { _ = unlock() }()
	t, answered, err := p.newTraining(ctx, job, report)
	for since, told := time.Now(), false; errors.Is(err, errLengthUnknown) && !answered; {
		if !told && time.Since(since) >= quietWait {
			told = true
			report(pretrain.Event{Kind: pretrain.Waiting, Text: errNoEntry.Error() + ". If there is no run to resume, give --tokens"})
		}
		if err := p.unlock(); err != nil {
			return pretrain.Result{}, err
		}
		if !backoff.Sleep(ctx, time.Second, nil) {
			return pretrain.Result{}, ctx.Err()
		}
		if err = p.retake(ctx); err == nil {
			t, answered, err = p.newTraining(ctx, job, report)
		}
	}
	if err != nil {
		return pretrain.Result{}, err
	}
	defer func() { t.data.Close() }()
	if err := errors.Join(p.host.Book.Save(), p.unlock()); err != nil { // Other commands need the addresses that this one was given.
		return t.result, err
	}
	t.tellPlan()
	defer t.releases.wait()
	defer func(leftOut int) {
		if data := t.data.Summary(); countLeftOut(data) > leftOut {
			for _, r := range data.LeftOut {
				t.report(t.event(pretrain.Warned, fmt.Sprintf("the run left out %d examples %s, such as at %s", r.Rows, r.Reason, r.Places[0])))
			}
		}
	}(countLeftOut(t.data.Summary()))
	for pause := (backoff.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}); ; {
		trained := t.result.Trained
		err := t.resume(ctx)
		t.result.Tokens, t.result.Steps = t.from.Done, t.from.Step()
		if err == nil || isFinal(err) && ctx.Err() == nil {
			return t.result, err
		}
		if t.result.Trained > trained {
			pause.Reset()
		}
		t.noteFailure(err.Error())
		if !backoff.Sleep(ctx, pause.Next(), nil) {
			return t.result, ctx.Err()
		}
	}
}

func countLeftOut(s corpus.Summary) (rows int) {
	for _, reason := range s.LeftOut {
		rows += reason.Rows
	}
	return rows
}

// A final error is one that waiting would not mend.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

func isFinal(err error) bool {
	_, marked := errors.AsType[final](err)
	code := wire.CodeOf(err)
	return marked || code == wire.Invalid || code == wire.Denied || code == wire.Displaced || code == wire.Incompatible
}

func (p *Publisher) newTraining(ctx context.Context, job pretrain.Job, report func(pretrain.Event)) (t *training, answered bool, err error) {
	if job.Data == "" {
		return nil, false, errors.New("give --data a file or a folder of text or JSON Lines")
	}
	if err := pretrain.Supports(p.Manifest); err != nil {
		return nil, false, err
	}
	t = &training{job: job, report: report, entries: p.newEntryFinder(), measured: -1, rejections: map[peer.ID]string{}}
	t.result.Accepted, t.result.Rejected = map[peer.ID]int64{}, map[peer.ID]int64{}
	var last protocol.Round
	for _, id := range t.entries.find(ctx) {
		if channel, round, err := t.entries.start(ctx, id, protocol.Look); err == nil {
			channel.Close(nil)
			_ = p.revisions.Pull(ctx, p.host, id) // Without it, the last revision known stands.
			if answered = true; round.Number >= last.Number {
				last = round
			}
		}
	}
	p.Manifest = p.InForce().Manifest
	t.manifest, t.releases = p.Manifest, p.newReleaser()
	if t.codec, err = p.dir.CodecOf(p.InForce()); err != nil {
		return nil, false, err
	}
	stored, err := progressOf(last)
	if err == nil {
		err = t.prepare(stored)
	}
	if err != nil && !answered && job.Tokens == 0 && !job.Restart {
		err = fmt.Errorf("%w (%w)", err, errLengthUnknown)
	}
	return t, answered, err
}

func progressOf(round protocol.Round) (progress pretrain.Progress, _ error) {
	if len(round.Progress) > 0 && json.Unmarshal(round.Progress, &progress) != nil {
		return progress, fmt.Errorf("round %d has a record of progress that this release cannot read", round.Number)
	}
	return progress, nil
}

// prepare settles the job against what the ring has stored, and opens the data.
func (t *training) prepare(stored pretrain.Progress) error {
	last := stored.Settings
	if t.job.Restart {
		last = pretrain.Settings{}
	}
	settings, err := t.job.Settle(t.manifest, t.manifest.Untrained, last)
	if err != nil {
		return err
	}
	data, err := corpus.OpenStream(t.job.Data, t.codec, settings.Window, settings.Seed)
	if err != nil {
		return err
	}
	from, err := t.job.Begin(settings, data.Position(), stored)
	if err != nil {
		data.Close()
		return err
	}
	if t.data != nil {
		t.data.Close()
	}
	t.data, t.stored, t.from = data, stored, from
	return nil
}

func (t *training) plan() pretrain.Plan {
	plan := pretrain.NewPlan(t.manifest, t.from, t.data.Summary())
	plan.Example = t.data.First().Marked(t.codec)
	return plan
}

func (t *training) event(kind pretrain.Kind, text string) pretrain.Event {
	return pretrain.Event{Kind: kind, Step: t.from.Step(), Tokens: t.from.Done, Text: printable.Line(text)}
}

func (t *training) tellPlan() {
	e := t.event(pretrain.Began, "")
	e.Plan = new(t.plan())
	t.report(e)
}

// noteFailure reports each reason once, and none that passes quickly.
func (t *training) noteFailure(reason string) {
	if t.failing.IsZero() {
		t.failing = time.Now()
	}
	if time.Since(t.failing) >= quietWait && reason != t.told {
		t.told = reason
		t.report(t.event(pretrain.Waiting, reason))
	}
}

// resume trains from the ring's last round, until the run or the leading entry's channel ends.
func (t *training) resume(ctx context.Context) error {
	var refusal error
	for _, id := range t.entries.find(ctx) {
		channel, round, err := t.entries.start(ctx, id, protocol.Lead)
		if err != nil {
			if refusal = cmp.Or(refusal, err); isFinal(err) {
				return err
			}
			continue
		}
		defer channel.Close(nil)
		stored, err := progressOf(round)
		if err == nil && stored != t.stored {
			if err = t.prepare(stored); err == nil && t.result.Trained == 0 {
				t.tellPlan()
			}
		}
		if err == nil {
			err = t.data.Seek(t.from.Position)
		}
		if err != nil {
			return final{err}
		}
		t.round = round.Number
		return t.feed(ctx, channel, round.Crew)
	}
	return cmp.Or(ctx.Err(), refusal, errNoEntry)
}
