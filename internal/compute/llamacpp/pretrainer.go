package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// A Pretrainer is an engine.Pretrainer with all of its layers, and an entry's head, on a device. It has a worker of its own,
// since it outlives the revisions that are served.
type Pretrainer struct {
	shard  Shard
	placed placement
	worker *process

	sumsMu sync.Mutex
	// learner's sums are those of the session to which the device's belong, or nil if the device's are zeros.
	learner learner

	embeddingMu sync.RWMutex
	embedding   []float32 // nil outside the entry
}

// OpenPretrainer returns a stage whose weights are yet to be set, after it has tried the device's gradients. ctx bounds only that.
// The options' Layers, Room and PassTokens do not apply.
func OpenPretrainer(ctx context.Context, c model.Config, layers model.Range, o Options) (*Pretrainer, error) {
	worker, _, err := startProcess(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { worker.kill(context.Cause(ctx)) })()
	p := &Pretrainer{shard: Shard{Config: c, Layers: layers, Quant: model.F32}, placed: placement{Layers: layers.Len(), Head: layers.Entry()}, worker: worker}
	if layers.Entry() {
		p.embedding = make([]float32, c.Vocab*c.Width)
	}
	loaded, err := worker.call(loadTimeout, &request{Load: &load{Shard: p.shard, Device: o.Device.Name, Threads: o.Threads, Placed: p.placed}}, nil, nil)
	if loaded.CannotLearn != "" {
		err = errors.New(loaded.CannotLearn)
	}
	p.learner = learner{worker: worker, config: c, layers: p.placed.layers(p.shard), head: p.placed.Head}
	if err == nil {
		p.learner.summed, err = worker.newStore(p.shapes(), false)
	}
	if err == nil {
		err = p.try(o)
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("%s: %w", o.Device, err)
	}
	return p, nil
}

// try gives the last layer random weights, here and in the Go engine, and takes a gradient back.
func (p *Pretrainer) try(o Options) error {
	c, last := p.shard.Config, p.shard.Layers.Len()-1
	layer, err := engine.New(c, model.Range{First: p.shard.Layers.End - 1, End: p.shard.Layers.End}, model.F32, o.Pool)
	if err != nil {
		return err
	}
	defer layer.Close()
	alone, within := engine.Tensors{}, engine.Tensors{}
	for i, info := range p.placed.weights(p.shard) {
		if name, ok := strings.CutPrefix(info.Name, model.LayerTensor(last, "")); ok {
			within[info.Name] = engine.AsRows(normalValues(uint64(i), info.Rows*info.Cols, float32(1/math.Sqrt(float64(info.Cols)))), info.Cols)
			alone[model.LayerTensor(0, name)] = within[info.Name]
		}
	}
	if err := errors.Join(layer.SetTensors(alone), p.SetTensors(within)); err != nil {
		return err
	}
	l := &learner{worker: p.worker, config: c, layers: model.Range{First: last, End: last + 1}}
	return compareGradients(c, l.NewRecorder(), layer.NewRecorder(nil), o.Tolerance)
}

// shapes has a mirror without values for each weight on the device.
func (p *Pretrainer) shapes() (mirrors []mirror) {
	for _, info := range p.placed.weights(p.shard) {
		mirrors = append(mirrors, mirror{name: info.Name, rows: info.Rows, cols: info.Cols})
	}
	return mirrors
}

// mirrors pairs tensors with the device's. The embedding is there only as a tied head.
func (p *Pretrainer) mirrors(tensors engine.Tensors) (mirrors []mirror, err error) {
	shapes := p.shapes()
	for name, d := range tensors {
		at := slices.IndexFunc(shapes, func(m mirror) bool { return m.name == name })
		switch {
		case at >= 0 && len(d.Values) == shapes[at].rows*shapes[at].cols:
			shapes[at].values = d.Values
		case name != model.Embedding || len(d.Values) != len(p.embedding):
			return nil, fmt.Errorf("the stage has no tensor %q of %d values", name, len(d.Values))
		}
	}
	return slices.DeleteFunc(shapes, func(m mirror) bool { return m.values == nil }), nil
}

// SetTensors replaces the weights that it names.
func (p *Pretrainer) SetTensors(tensors engine.Tensors) error {
	mirrors, err := p.mirrors(tensors)
	if err != nil {
		return err
	}
	p.embeddingMu.Lock()
	copy(p.embedding, tensors[model.Embedding].Values)
	p.embeddingMu.Unlock()
	return (&store{worker: p.worker}).put(mirrors)
}

// Done is closed when the device has failed or the stage has been closed.
func (p *Pretrainer) Done() <-chan struct{} { return p.worker.ended }

// Err says why Done is closed, and is nil before.
func (p *Pretrainer) Err() error { return p.worker.failure() }

// Close frees the device.
func (p *Pretrainer) Close() { p.worker.end(engine.ErrClosed) }

// Embed writes each token's embedding to a row of x. Only the entry has it. It is in the peer's memory, since a batch touches few of its rows.
func (p *Pretrainer) Embed(tokens []int32, x []float32) error {
	p.embeddingMu.RLock()
	defer p.embeddingMu.RUnlock()
	return p.eachRow(tokens, x, p.embedding, func(row, ofToken []float32) { copy(row, ofToken) })
}

func (p *Pretrainer) eachRow(tokens []int32, x, table []float32, do func(row, ofToken []float32)) error {
	c := p.shard.Config
	switch {
	case p.embedding == nil:
		return engine.ErrNotEntry
	case len(x) != len(tokens)*c.Width:
		return fmt.Errorf("hidden states: got %d values, want %d rows of %d", len(x), len(tokens), c.Width)
	case slices.ContainsFunc(tokens, func(token int32) bool { return token < 0 || int(token) >= c.Vocab }):
		return fmt.Errorf("a token is outside the vocabulary of %d", c.Vocab)
	}
	for i, token := range tokens {
		do(x[i*c.Width:][:c.Width], table[int(token)*c.Width:][:c.Width])
	}
	return nil
}

// Gather brings a session's sums up to date.
func (p *Pretrainer) Gather(sums engine.Tensors) error {
	p.sumsMu.Lock()
	defer p.sumsMu.Unlock()
	if !p.isSumming(sums) {
		return nil
	}
	return p.gather()
}

func (p *Pretrainer) isSumming(sums engine.Tensors) bool {
	pending := p.learner.sums
	return pending != nil && &pending[0].values[0] == &sums[pending[0].name].Values[0]
}

func (p *Pretrainer) gather() error {
	defer func() { p.learner.sums = nil }()
	return p.learner.Gather()
}

// sumFor runs work that adds to a session's sums. The device has one set, which goes to its owner when another session needs it.
func (p *Pretrainer) sumFor(sums engine.Tensors, work func() error) (err error) {
	p.sumsMu.Lock()
	defer p.sumsMu.Unlock()
	if !p.isSumming(sums) {
		if err := p.gather(); err != nil {
			return err
		}
		if p.learner.sums, err = p.mirrors(sums); err != nil {
			return err
		}
	}
	return work()
}

// NewRecorder takes sums that name every weight.
func (p *Pretrainer) NewRecorder(sums engine.Tensors) engine.Recorder {
	return weightRecorder{p.learner.NewRecorder(), p, sums}
}

type weightRecorder struct {
	engine.Recorder
	stage *Pretrainer
	sums  engine.Tensors
}

func (r weightRecorder) Backward(gradient []float32) error {
	return r.stage.sumFor(r.sums, func() error { return r.Recorder.Backward(gradient) })
}

func (r weightRecorder) Loss(x []float32, targets []int32, gradient []float32) (loss float64, err error) {
	if gradient == nil {
		return r.Recorder.Loss(x, targets, nil)
	}
	err = r.stage.sumFor(r.sums, func() error {
		loss, err = r.Recorder.Loss(x, targets, gradient)
		return err
	})
	return loss, err
}

func (r weightRecorder) EmbedBackward(tokens []int32, gradient []float32) error {
	r.stage.sumsMu.Lock() // A tied head's gradient may be on its way to the same sums.
	defer r.stage.sumsMu.Unlock()
	return r.stage.eachRow(tokens, gradient, r.sums[model.Embedding].Values, func(row, sum []float32) {
		for i, v := range row {
			sum[i] += v
		}
	})
}
