package entry

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/compute/drafter"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	// A budget of idle time allows a token for each tokenTime of it.
	tokenTime = 6 * time.Millisecond
	// studyShare of the budget is kept for the last round of study.
	studyShare = 0.2
	// Each round writes as many tokens as all before it, within these bounds, and for at most roundShare of the budget.
	minRoundTokens, maxRoundTokens = 8 << 10, 32 << 10
	roundShare                     = 0.1
	// The text that is studied takes an eighth as much memory as the caches may, within these bounds.
	minPassageBytes, maxPassageBytes = 16 << 20, 256 << 20
	// idleWait is how long an entry must have had no client.
	idleWait = time.Minute
)

// DrafterState says how far an entry's drafter has learnt.
type DrafterState struct {
	Ready, Finished     bool
	Tokens, MaxTokens   int64
	Seconds, MaxSeconds float64
	Accuracy            float64
}

// Drafter returns that of the revision in force, or nil if the entry does not guess.
func (e *Entry) Drafter() *DrafterState {
	d := e.lineup.current().drafting
	if d == nil {
		return nil
	}
	p := d.spent()
	return &DrafterState{
		Ready: d.head() != nil, Finished: p.Finished >= d.budget, Tokens: p.Tokens, MaxTokens: d.maxTokens(),
		Seconds: p.Time.Round(time.Second).Seconds(), MaxSeconds: d.budget.Seconds(), Accuracy: p.Accuracy,
	}
}

// A drafting keeps the head that guesses one revision's tokens, and teaches it in the entry's idle time: in each round
// the ring writes, and the head studies that. Nothing of a client's reaches it.
type drafting struct {
	model        drafter.Model
	path         string
	budget, idle time.Duration
	memory       int64 // for passages
	idleness     *idleness
	author       *author
	isInForce    func() bool
	log          *slog.Logger

	newest atomic.Pointer[drafter.Head]

	mu       sync.Mutex
	progress drafter.Progress
	began    time.Time // of the work in hand, which progress lacks

	// Only run uses these. The round has had so many tokens and so much time by the end of its writing.
	learner     *drafter.Learner
	roundTokens int64
	roundTime   time.Duration
	unsaved     bool
}

// newDrafting returns nil if the entry does not guess, or has no weights.
func (e *Entry) newDrafting(s *served, codec func() (*text.Codec, error)) *drafting {
	c, m := e.config, s.Manifest
	weights, ok := s.Stage.Engine().(interface{ Ends() *engine.Stage })
	if !ok || c.NoSpeculation || !m.Serves() {
		return nil
	}
	model := drafter.Model{Ends: weights.Ends(), Width: m.Config.Width, Vocab: m.Config.Vocab, Weights: m.CID.String() + string(s.Weights)}
	d := &drafting{
		model: model, path: c.Dir.Path(folder.Drafter), budget: c.Learn, idle: cmp.Or(c.IdleWait, idleWait), idleness: e.idleness, log: c.Log,
		author: &author{model: model, prober: s.prober, disk: e.disk, codec: codec}, isInForce: s.audits.isInForce,
	}
	caches := int64(s.Stage.Memory()) * engine.CacheBytesPerToken(m.Config, m.Stages[0].Layers, m.Quant)
	d.memory = min(max(caches/8, minPassageBytes), maxPassageBytes)
	d.load()
	return d
}

// head returns the newest, or nil.
func (d *drafting) head() *drafter.Head {
	if d == nil {
		return nil
	}
	return d.newest.Load()
}

func (d *drafting) maxTokens() int64 { return int64(d.budget / tokenTime) }

func (d *drafting) spent() drafter.Progress {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.progress
	if !d.began.IsZero() {
		p.Time += time.Since(d.began)
	}
	return p
}

func (d *drafting) update(change func(*drafter.Progress)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.progress)
}

// load takes up the folder's file, if that is for these weights.
func (d *drafting) load() {
	var data []byte
	info, err := os.Stat(d.path)
	if err == nil && info.Size() <= d.model.MaxFileBytes() {
		data, err = os.ReadFile(d.path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	head, progress, unusable := d.model.Decode(data)
	if err != nil || unusable != nil {
		d.log.Info("the drafter in the folder cannot be used, so learning starts afresh", "why", errors.Join(err, unusable))
		return
	}
	d.newest.Store(head)
	d.update(func(p *drafter.Progress) { *p = progress })
}

func (d *drafting) save(p drafter.Progress) {
	d.unsaved = false
	data, err := d.model.Encode(d.head(), p)
	if err == nil {
		err = atomicfile.Write(d.path, data, 0o600)
	}
	if err != nil {
		d.log.Warn("the drafter could not be saved, so a restart would learn it again", "error", err)
	}
}

// run returns when the budget is spent.
func (d *drafting) run(ctx context.Context) {
	if !d.isInForce() {
		for !d.isInForce() {
			if !backoff.Sleep(ctx, d.idle, nil) {
				return
			}
		}
		d.load() // The revision before may have had the same weights, and gone on learning.
	}
	defer func() {
		if d.learner = nil; d.unsaved && d.isInForce() {
			d.save(d.spent())
		}
	}()
	retry := backoff.Backoff{Min: d.idle / 10, Max: 10 * d.idle}
	for d.spent().Finished < d.budget && d.isInForce() {
		err := d.idleness.lend(ctx, d.idle, d.round)
		if err == nil || errors.Is(err, errWanted) {
			retry.Reset()
			continue
		}
		d.log.Debug("the drafter's learning has paused", "why", err)
		if !backoff.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
}

// round goes on from where the last one was interrupted.
func (d *drafting) round(ctx context.Context) error {
	d.update(func(*drafter.Progress) { d.began = time.Now() })
	defer d.update(func(p *drafter.Progress) { p.Time, d.began = p.Time+time.Since(d.began), time.Time{} })
	if d.learner == nil {
		d.log.Info("the ring is idle, so it works on a drafter that speeds up answers; clients come first, and `serve --learn 0` turns this off",
			"for", max(d.budget-d.spent().Time, 0).Round(time.Second))
		d.learner = drafter.NewLearner(d.model, d.head(), d.memory, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	}
	budget, p := float64(d.budget), d.spent()
	writingTime := time.Duration((1 - studyShare) * budget)
	if d.roundTime == 0 {
		d.roundTokens = min(p.Tokens+min(max(p.Tokens, minRoundTokens), maxRoundTokens), d.maxTokens())
		d.roundTime = min(p.Time+time.Duration(roundShare*budget), writingTime)
	}
	if p.Tokens < d.roundTokens && p.Time < d.roundTime {
		writing, cancel := context.WithTimeoutCause(ctx, d.roundTime-p.Time, errWritten)
		defer cancel()
		passages, err := d.author.write(writing, d.roundTokens-p.Tokens, func(tokens int) {
			d.update(func(p *drafter.Progress) { p.Tokens += int64(tokens) })
		})
		d.unsaved = d.unsaved || d.spent().Tokens > p.Tokens
		for _, passage := range passages {
			d.learner.Add(passage)
		}
		if !errors.Is(err, errWritten) {
			return err
		}
		d.roundTokens = 0
	}
	p = d.spent()
	last := p.Tokens+minRoundTokens/8 >= d.maxTokens() || p.Time >= writingTime
	head, accuracy, err := d.learner.Learn(ctx, last, func() float64 { return float64(d.spent().Time-writingTime) / (studyShare * budget) })
	if err != nil && !errors.Is(err, drafter.ErrNoText) {
		return err
	}
	d.roundTime = 0
	if head != nil {
		d.newest.Store(head)
		d.update(func(p *drafter.Progress) { p.Accuracy = accuracy })
	}
	if p = d.spent(); last {
		p.Finished = d.budget
		d.log.Info("the drafter has finished learning", "tokens", p.Tokens)
	}
	d.save(p) // before the status shows it
	d.update(func(now *drafter.Progress) { now.Finished = p.Finished })
	return nil
}
