package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
)

type tuneProgress struct {
	w      io.Writer
	steps  int
	losses []float64
	// last is the step of the last loss. The time of the last step is counted from since.
	last    int
	since   time.Time
	warned  string
	failure string
}

func (p *tuneProgress) show(e client.TuningEvent) {
	switch {
	case e.Failure != nil:
		p.losses, p.last = p.losses[:max(len(p.losses)-max(p.last-e.Step, 0), 0)], e.Step
		if cause := printable.Line(e.Failure.Error()); cause != p.failure {
			console.Printf(p.w, "Going back to step %d, and trying again: %s\n", e.Step, cause)
			p.failure = cause
		}
	case e.Result != nil:
		p.losses, p.last, p.failure = append(p.losses, e.Result.Loss), e.Step, ""
		note := fmt.Sprintf("loss %.3f  %.0f tokens/s", e.Result.Loss, float64(e.Tokens)/time.Since(p.since).Seconds())
		if e.Result.Dropped != "" {
			note = "dropped: " + e.Result.Dropped
		}
		console.Printf(p.w, "step %d/%d  %s\n", e.Step, p.steps, note)
	case e.Step == 0:
		console.Printf(p.w, "held-out loss %.3f\n", *e.HeldOut)
	default:
		console.Printf(p.w, "held-out loss %.3f  (checkpoint at step %d)\n", *e.HeldOut, e.Step)
		var stages []string
		for _, stage := range e.Alone {
			stages = append(stages, fmt.Sprint("stage ", stage))
		}
		if alone := english.WordSeries(stages, "or"); alone != "" && alone != p.warned {
			console.Printf(p.w, "No second holder has a copy at %s: if the only one is lost, the run waits for it.\n", alone)
			p.warned = alone
		}
	}
	p.since = time.Now()
}
