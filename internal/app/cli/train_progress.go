package cli

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/train/pretrain"
)

// A run's curve has about so many points, however long it is.
const lossPoints = 1000

type lossPoint struct {
	Tokens int64   `json:"tokens"`
	Loss   float64 `json:"loss"`
}

// A mean is that of the losses since it was last taken.
type mean struct {
	sum float64
	n   int
}

func (m *mean) add(loss float64) { m.sum, m.n = m.sum+loss, m.n+1 }

func (m *mean) take() float64 {
	defer func() { *m = mean{} }()
	return m.sum / float64(m.n)
}

// trainProgress keeps the steps on one line of a terminal, or writes one every few seconds elsewhere. Everything else gets a line that stays.
type trainProgress struct {
	w        io.Writer
	terminal bool
	began    time.Time
	total    int64
	result   trainJSON

	point, line mean
	// shown is when the line was last written. The speed is counted from an earlier event.
	shown, since time.Time
	sinceTokens  int64
	isWaiting    bool
}

func newTrainProgress(w io.Writer) *trainProgress {
	return &trainProgress{w: w, terminal: console.IsTerminal(w), began: time.Now(), result: trainJSON{HeldOut: []lossPoint{}, Losses: []lossPoint{}, Releases: []int{}}}
}

func (p *trainProgress) clear() {
	if p.terminal {
		console.Printf(p.w, "\r\x1b[K")
	}
}

func (p *trainProgress) say(format string, args ...any) {
	p.clear()
	console.Printf(p.w, format+"\n", args...)
}

func (p *trainProgress) show(e pretrain.Event) {
	switch r := &p.result; e.Kind {
	case pretrain.Began:
		p.total = e.Plan.Tokens
		p.say("%s\n%s", e.Plan.Data, describePlan(*e.Plan))
	case pretrain.Stepped:
		p.showStep(e)
	case pretrain.Measured:
		r.HeldOut = append(r.HeldOut, lossPoint{e.Tokens, e.Loss})
		p.say("held-out loss %.3f after %s tokens", e.Loss, humanize.Comma(e.Tokens))
	case pretrain.Released:
		r.Releases = append(r.Releases, e.Revision)
		p.say("Released revision %d, after %s tokens.", e.Revision, humanize.Comma(e.Tokens))
	case pretrain.Waiting:
		p.isWaiting = true
		p.say("Waiting: %s.", e.Text)
	case pretrain.Warned:
		p.say("Warning: %s.", e.Text)
	}
}

func (p *trainProgress) showStep(e pretrain.Event) {
	now, losses := time.Now(), p.result.Losses
	if len(losses) > 0 && losses[len(losses)-1].Tokens >= e.Tokens { // The run has gone back.
		losses = slices.DeleteFunc(losses, func(l lossPoint) bool { return l.Tokens >= e.Tokens })
	}
	if p.point.add(e.Loss); len(losses) == 0 || e.Tokens-losses[len(losses)-1].Tokens >= p.total/lossPoints {
		losses = append(losses, lossPoint{e.Tokens, p.point.take()})
	}
	p.result.Losses = losses
	if p.since.IsZero() || p.isWaiting || e.Tokens < p.sinceTokens {
		p.since, p.sinceTokens, p.shown, p.isWaiting = now, e.Tokens, time.Time{}, false
	}
	period := 5 * time.Second
	if p.terminal {
		period = 250 * time.Millisecond
	}
	if p.line.add(e.Loss); now.Sub(p.shown) < period {
		return
	}
	p.shown = now
	line := fmt.Sprintf("step %d  %d%%  loss %.3f  %s", e.Step, min(100*e.Tokens/p.total, 100), p.line.take(), english.Plural(e.Routes, "route", ""))
	if speed := float64(e.Tokens-p.sinceTokens) / now.Sub(p.since).Seconds(); speed > 0 {
		left := min(float64(max(p.total-e.Tokens, 0))/speed, 1e9)
		line += fmt.Sprintf("  %s tokens/s  %s left", humanize.Comma(int64(speed+0.5)), time.Duration(left)*time.Second)
	}
	if p.terminal {
		console.Printf(p.w, "\r%s\x1b[K\r", line)
	} else {
		p.say("%s", line)
	}
}

func (p *trainProgress) sumUp(result pretrain.Result) trainJSON {
	r := p.result
	r.Revision, r.Tokens, r.Steps, r.HeldOutLoss = result.Revision, result.Tokens, result.Steps, result.HeldOut
	r.Trained, r.Rounds, r.Retried, r.Rotations = result.Trained, result.Rounds, result.Retried, result.Rotations
	r.TokensPerSecond, r.Seconds = float64(result.Trained)/max(result.Busy.Seconds(), 1e-9), time.Since(p.began).Seconds()
	for _, tokens := range result.Rejected {
		r.Rejected += tokens
	}
	return r
}
