package engine

import (
	"github.com/gimbal/gimbal/internal/kernel"
	"github.com/gimbal/gimbal/internal/xslices"
)

// detour takes rows through adapters, beside the matrices that they change.
type detour struct {
	runs []adaptedRun
	thin thinProducts
	// narrow is the latest run's rows between a site's two factors.
	narrow, normed []float32
}

// adaptedRun is the rows of a pass that share an adapter.
type adaptedRun struct {
	group
	adapter *Adapter
}

func (d *detour) plan(tokens []token) {
	clear(d.runs)
	d.runs = d.runs[:0]
	for row, t := range tokens {
		switch {
		case t.adapter == nil:
		case row > 0 && tokens[row-1].adapter == t.adapter:
			d.runs[len(d.runs)-1].end++
		default:
			d.runs = append(d.runs, adaptedRun{group{row, row + 1}, t.adapter})
		}
	}
}

// add adds what the adapters make of a site's input to the outputs of its matrices.
func (d *detour) add(layer, at int, input []float32, outputs ...[]float32) {
	for _, run := range d.runs {
		a, rows := run.adapter, run.end-run.first
		s := &a.sites[layer*sitesPerLayer+at]
		part := func(values []float32, cols int) Dense { return AsRows(values[run.first*cols:run.end*cols], cols) }
		src := part(input, s.down.Cols())
		if at == atQueries || at == atGate {
			d.normed = a.stage.normalised(d.normed, src.Values)
			src.Values = d.normed
		}
		d.narrow = xslices.Resize(d.narrow, rows*s.down.Rows())
		narrow := AsRows(d.narrow, s.down.Rows())
		d.thin.queue(&s.down, src, narrow, false)
		for i := range s.ups {
			d.thin.queue(&s.ups[i], narrow.block(0, i*a.rank, rows, a.rank), part(outputs[i], s.ups[i].Rows()), true)
		}
		d.thin.compute(a.stage.pool)
	}
}

// learn adds a site's gradients to sums, and leaves that of the narrow rows for carry. before is those rows as add made them.
func (d *detour) learn(a *Adapter, s *site, sums Factors, input, before []float32, flows []flow) {
	pool, narrow := a.stage.pool, AsRows(before, s.down.Rows())
	d.narrow = xslices.Resize(d.narrow, len(before))
	dNarrow := AsRows(d.narrow, narrow.Cols)
	for i, f := range flows {
		output := AsRows(f.gradient, f.weights.Rows())
		pool.MultiplyAdd(sums.Ups[i], narrow.block(0, i*a.rank, narrow.Rows, a.rank).T(), output)
		d.thin.queue(&s.upsBack[i], output, dNarrow.block(0, i*a.rank, narrow.Rows, a.rank), false)
	}
	d.thin.compute(pool)
	pool.MultiplyAdd(sums.Down, dNarrow.T(), AsRows(input, s.down.Cols()))
}

// carry follows learn, and adds the adapter's share to the gradient of the site's input.
func (d *detour) carry(pool *Pool, s *site, dst []float32) {
	d.thin.queue(&s.downBack, AsRows(d.narrow, s.down.Rows()), AsRows(dst, s.down.Cols()), true)
	d.thin.compute(pool)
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
