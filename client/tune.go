package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
)

const (
	// A run that has begun gives up when it has had no route for this long, or has made no checkpoint in this many sessions.
	routePatience = 10 * time.Minute
	maxSessions   = 12
	// So many dropped steps in a row, on several routes, are the run's own fault.
	maxDropped = 12
)

// A TuningEvent is progress. The fields that are set say what happened.
type TuningEvent struct {
	// Step counts those done.
	Step int
	// Result is the step's, and Tokens its size.
	Result *protocol.StepResult
	Tokens int
	// HeldOut is the loss at the start, or at a checkpoint, of which the stages that are Alone have one copy.
	HeldOut *float64
	Alone   []int
	// Failure sends the run back to Step.
	Failure error
}

// A TuningResult is a finished run.
type TuningResult struct {
	Version versions.Version
	// Sealed says that the model has a recovery key, and so that the version outlasts the loss of a stage.
	Sealed bool
	// First and Last are the held-out losses.
	First, Last float64
	Dropped     int
	// These cover this call, and not a run that it went on from. Busy is the time spent on the steps.
	Tokens, Rotations, Failovers int
	Busy                         time.Duration
}

type tuner struct {
	*TuningJob
	client *Client
	report func(TuningEvent)
	saved  progress
	result TuningResult
	// begun says that the ring has had a route for this call, and dropped counts the steps dropped in a row.
	begun   bool
	dropped int
}

// Tune trains, going on from the folder's last checkpoint of the same job if there is one, and publishes the version.
func (c *Client) Tune(ctx context.Context, job TuningJob, report func(TuningEvent)) (TuningResult, error) {
	if err := cmp.Or(c.MayTune(), versions.CheckName(job.Name, c.Manifest), job.Check(c.Manifest.Config)); err != nil {
		return TuningResult{}, err
	}
	unlock, err := c.Dir.Guard(ctx, "tune-"+job.Name, 0)
	if errors.Is(err, folder.ErrInUse) {
		err = fmt.Errorf("another process is tuning %q in this folder; stop it, or give another --name", job.Name)
	}
	if err != nil {
		return TuningResult{}, err
	}
	defer func() { _ = unlock() }()
	r := &tuner{TuningJob: &job, client: c, report: report}
	if r.saved, err = readProgress(c.Dir, r.TuningJob, c.revision.Weights); err != nil {
		return TuningResult{}, err
	}
	if err := r.persist(ctx); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		if r.saved.Step > 0 && r.client.Newest().revision.Weights == r.saved.Weights {
			err = fmt.Errorf("%w; the same command goes on from step %d, and --restart begins again", err, r.saved.Step)
		}
		return TuningResult{}, err
	}
	r.awaitServed(ctx)
	r.result.First, r.result.Last, r.result.Dropped = r.saved.First, r.saved.Last, r.saved.Dropped
	return r.result, writeProgress(c.Dir, job.Name, nil)
}

// A fatal error is one that no other route or entry would change.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

func isFatal(err error) bool {
	_, marked := errors.AsType[fatal](err)
	return marked || slices.Contains([]wire.Code{wire.Invalid, wire.Denied, wire.NoCredit}, wire.CodeOf(err)) || errors.Is(err, custody.ErrRevoked)
}

// persist runs one session after another, until the version is published.
func (r *tuner) persist(ctx context.Context) error {
	pause := backoff.Backoff{Min: 50 * time.Millisecond, Max: 10 * time.Second}
	var since time.Time
	for sessions, from := 0, -1; !r.result.Version.CID.Defined(); {
		began, err := r.session(ctx)
		if r.saved.Step != from {
			from, sessions = r.saved.Step, 0
			pause.Reset()
		}
		if began {
			r.begun, sessions, since = true, sessions+1, time.Now()
		}
		if err == nil {
			continue
		}
		if ctx.Err() != nil || isFatal(err) || !r.begun || sessions > maxSessions || time.Since(since) > routePatience {
			return err
		}
		if began {
			r.result.Failovers++
		}
		r.report(TuningEvent{Step: r.saved.Step, Failure: err})
		backoff.Sleep(ctx, pause.Next(), nil)
	}
	return nil
}

// checkName also finds a version that this run published just before a failure.
func (r *tuner) checkName(ctx context.Context) (v versions.Version, err error) {
	catalogue, err := r.client.Versions(ctx)
	if err != nil {
		return v, err
	}
	v, _ = catalogue.Named(r.Name)
	r.result.Sealed = catalogue.RecoveryKey() != nil
	if err = cmp.Or(r.client.MayChange(v), catalogue.CheckRoom(r.Name)); err == nil && !v.Removed() {
		if v.Run == r.saved.Run {
			r.result.Version = v
		} else if !r.Replace {
			err = fmt.Errorf("you already have a version named %q; give another --name, or add --replace", r.Name)
		}
	}
	if err != nil {
		return v, fatal{err}
	}
	return v, nil
}

// checkFrom also notes the steps that the version has behind it.
func (r *tuner) checkFrom() error {
	from, stored := r.client.versions.Get(r.From)
	if !stored {
		return errors.New("the version to go on from has been replaced or removed; run the command again")
	}
	if r.saved.Inherited = from.Steps; from.Rank != r.Rank {
		return fmt.Errorf("%s has rank %d, which a run that goes on from it keeps; leave out --rank", from.Name, from.Rank)
	}
	return nil
}

// awaitServed gives the holders a moment to report the version, so that it is listed as soon as the run is over.
func (r *tuner) awaitServed(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for ok := true; ok; ok = backoff.Sleep(ctx, 100*time.Millisecond, nil) {
		if catalogue, err := r.client.Versions(ctx); err != nil || catalogue.Fault(r.result.Version) == nil {
			return
		}
	}
}

// session trains on one route. It returns nil when the version is published, or the entry has asked to move.
func (r *tuner) session(ctx context.Context) (began bool, err error) {
	before, err := r.checkName(ctx)
	if err != nil || r.result.Version.CID.Defined() {
		return false, err
	}
	if err := r.followRun(ctx); err != nil {
		return false, err
	}
	begin := protocol.Begin{Run: r.saved.Run, Settings: r.Settings, From: r.saved.Checkpoint}
	if r.From.Defined() && r.saved.Step == 0 {
		if begin.Version, err = r.From, r.checkFrom(); err != nil {
			return false, fatal{err}
		}
	}
	t, err := r.client.OpenTuning(ctx, begin)
	if err != nil {
		return false, err
	}
	defer t.Close()
	if !before.Owned() { // Another tuner must not take the name, and so the run, before it is finished.
		if _, err := r.client.Publish(ctx, versions.Description{Name: r.Name, Run: r.saved.Run}); err != nil {
			return true, err
		}
	}
	if r.saved.Step == 0 {
		result, err := t.Step(r.heldOutBatch())
		if err != nil {
			return true, err
		}
		r.saved.First = result.Loss
		r.report(TuningEvent{HeldOut: &result.Loss})
	}
	if move, err := r.train(ctx, t); move || err != nil {
		return true, err
	}
	final, err := t.Save(true)
	if err == nil {
		_, err = r.checkName(ctx)
	}
	if err == nil {
		r.result.Version, err = r.client.Publish(ctx, versions.Description{Name: r.Name, Run: r.saved.Run, Steps: r.saved.Inherited + r.TotalSteps(), Rank: r.Rank, Pieces: final.Pieces})
	}
	return true, err
}

func (r *tuner) train(ctx context.Context, t *TuningSession) (move bool, err error) {
	next, rotations := r.saved, r.result.Rotations
	for next.Step < r.TotalSteps() {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		minibatch, began := r.Minibatch(next.Step), time.Now()
		result, err := t.Step(minibatch)
		if err != nil {
			return false, err
		}
		next.Step++
		r.result.Tokens, r.result.Busy, r.result.Rotations = r.result.Tokens+minibatch.Tokens(), r.result.Busy+time.Since(began), rotations+result.Rotations
		if result.Dropped = printable.Line(result.Dropped); result.Dropped == "" {
			r.dropped = 0
		} else if r.dropped, next.Dropped = r.dropped+1, next.Dropped+1; r.dropped == min(maxDropped, r.TotalSteps()) {
			return false, fatal{fmt.Errorf("%d steps in a row were dropped, the last because %s; lower --rate, or have the publisher look at the entry's log", r.dropped, result.Dropped)}
		}
		r.report(TuningEvent{Step: next.Step, Result: &result, Tokens: minibatch.Tokens()})
		last := next.Step == r.TotalSteps()
		if result.Move || last || next.Step%r.CheckpointEvery == 0 {
			if err := r.checkpoint(t, next); err != nil || result.Move && !last {
				return true, err
			}
		}
	}
	return false, nil
}

func (r *tuner) checkpoint(t *TuningSession, next progress) error {
	result, err := t.Step(r.heldOutBatch())
	if err != nil {
		return err
	}
	saved, err := t.Save(false)
	if err != nil {
		return err
	}
	next.Checkpoint, next.Last = saved.Checkpoint, result.Loss
	if err := writeProgress(r.client.Dir, r.Name, &next); err != nil {
		return fatal{err}
	}
	r.saved = next
	r.report(TuningEvent{Step: next.Step, HeldOut: &result.Loss, Alone: saved.Alone})
	return nil
}
