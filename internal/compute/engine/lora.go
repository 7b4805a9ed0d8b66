package engine

import (
	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// lora takes rows through adapters, beside the matrices that they change.
type lora struct {
	runs []adaptedRun
	thin thinProducts
	// reduced is the latest run's rows between a site's two factors.
	reduced []float32
}

// adaptedRun is the rows of a pass that share an adapter.
type adaptedRun struct {
	group
	adapter *Adapter
}

func (l *lora) plan(tokens []token) {
	clear(l.runs)
	l.runs = l.runs[:0]
	for row, t := range tokens {
		switch {
		case t.adapter == nil:
		case row > 0 && tokens[row-1].adapter == t.adapter:
			l.runs[len(l.runs)-1].end++
		default:
			l.runs = append(l.runs, adaptedRun{group{row, row + 1}, t.adapter})
		}
	}
}

// forward adds what the adapters make of a site's input to the outputs of its matrices.
func (l *lora) forward(id SiteID, input []float32, outputs [][]float32) {
	for _, run := range l.runs {
		a, rows := run.adapter, run.end-run.first
		f := &a.sites[a.index(id)]
		part := func(values []float32, cols int) Dense { return AsRows(values[run.first*cols:run.end*cols], cols) }
		l.reduced = xslices.Resize(l.reduced, rows*f.down.Rows())
		reduced := AsRows(l.reduced, f.down.Rows())
		l.thin.queue(&f.down, part(input, f.down.Cols()), reduced, false)
		for i := range f.ups {
			l.thin.queue(&f.ups[i], reduced.block(0, i*a.rank, rows, a.rank), part(outputs[i], f.ups[i].Rows()), true)
		}
		l.thin.compute(a.stage.pool)
	}
}

// backward takes the gradients of a site's outputs. It adds those of the adapter's factors to sums, and the adapter's
// share of the input's to dInput. recorded is the reduced rows that forward made.
func (l *lora) backward(a *Adapter, id SiteID, sums Factors, input, recorded, dInput []float32, gradients [][]float32) {
	pool, f := a.stage.pool, &a.sites[a.index(id)]
	l.reduced = xslices.Resize(l.reduced, len(recorded))
	reduced, dReduced := AsRows(recorded, f.down.Rows()), AsRows(l.reduced, f.down.Rows())
	for i, gradient := range gradients {
		dOutput := AsRows(gradient, f.ups[i].Rows())
		pool.MultiplyAdd(sums.Ups[i], reduced.block(0, i*a.rank, reduced.Rows, a.rank).T(), dOutput)
		l.thin.queue(&f.upsBack[i], dOutput, dReduced.block(0, i*a.rank, reduced.Rows, a.rank), false)
	}
	l.thin.queue(&f.downBack, dReduced, AsRows(dInput, f.down.Cols()), true)
	l.thin.compute(pool)
	pool.MultiplyAdd(sums.Down, dReduced.T(), AsRows(input, f.down.Cols()))
}

// thinProducts is the job of multiplying by matrices too small to share out. A chunk is some rows, through each matrix in turn.
type thinProducts struct {
	tier  kernel.Tier
	steps []thinStep
}

type thinStep struct {
	weights  *kernel.Matrix
	src, dst Dense
	add      bool
}

func (p *thinProducts) queue(weights *kernel.Matrix, src, dst Dense, add bool) {
	p.steps = append(p.steps, thinStep{weights, src, dst, add})
}

func (p *thinProducts) compute(pool *Pool) {
	p.tier = pool.tier
	pool.run(p, ceilDiv(p.steps[0].src.Rows, gateRows))
	clear(p.steps)
	p.steps = p.steps[:0]
}

func (p *thinProducts) run(chunk, _ int) {
	first := chunk * gateRows
	for _, s := range p.steps {
		p.tier.Multiply(s.weights, &kernel.Product{
			Count: min(gateRows, s.src.Rows-first), Add: s.add,
			Src: s.src.Values[first*s.src.rowStep:], SrcStride: s.src.rowStep,
			Dst: s.dst.Values[first*s.dst.rowStep:], DstStride: s.dst.rowStep,
		})
	}
}
