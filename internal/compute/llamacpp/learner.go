package llamacpp

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/gimbal/gimbal/internal/base/xslices"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// A learner is an engine.Learner whose last layers are on the device.
type learner struct {
	worker *process
	config model.Config
	layers model.Range // those on the device, counted from the shard's first
	head   bool        // is on the device

	// host has the embedding, and whatever else is not on the device. It is nil if that is nothing.
	host       engine.Learner
	hostLayers bool

	values, sums    []mirror
	adapter, summed *store      // either may be nil
	pending         atomic.Bool // summed may not be zeros
}

func (l *learner) Reload() error {
	if l.host != nil {
		if err := l.host.Reload(); err != nil {
			return err
		}
	}
	return l.adapter.put(l.values)
}

func (l *learner) Gather() error {
	if !l.pending.Swap(false) {
		return nil
	}
	return l.summed.drain(l.sums)
}

func (l *learner) Embed(tokens []int32, x []float32) error {
	if l.host == nil {
		return engine.ErrNotEntry
	}
	return l.host.Embed(tokens, x)
}

func (l *learner) Close() {
	for _, s := range []*store{l.adapter, l.summed} {
		if s != nil {
			l.worker.drop(s.id)
		}
	}
	l.adapter, l.summed = nil, nil
}

func (l *learner) NewRecorder() engine.Recorder {
	r := &recorder{learner: l, inputs: make([][]float32, l.layers.Len())}
	if l.host != nil {
		r.host = l.host.NewRecorder()
	}
	return r
}

// A recorder keeps only each layer's input. It sends the device a layer at a time, so that sessions' passes go in between.
type recorder struct {
	*learner
	host    engine.Recorder
	lengths []int // nil unless Backward may follow
	inputs  [][]float32
	buffer  []float32
}

func (r *recorder) lesson(layer int, back bool) *request {
	return &request{Learn: &lesson{Layer: r.layers.First + layer, Lengths: r.lengths, Back: back, Adapter: r.adapter.ID(), Sums: r.summed.ID()}}
}

func (r *recorder) Forward(x []float32, lengths []int) (err error) {
	rows := 0
	for _, length := range lengths {
		if rows += length; length < 0 || length > r.config.Context {
			return fmt.Errorf("%d tokens do not fit the model's context of %d", length, r.config.Context)
		}
	}
	switch {
	case len(x) != rows*r.config.Width:
		return fmt.Errorf("hidden states: got %d values, want %d rows of %d", len(x), rows, r.config.Width)
	case rows == 0:
		return errors.New("a training batch needs at least one token")
	case r.hostLayers:
		err = r.host.Forward(x, lengths)
	}
	r.lengths = slices.Clone(lengths)
	for layer := 0; layer < len(r.inputs) && err == nil; layer++ {
		r.inputs[layer] = append(r.inputs[layer][:0], x...)
		_, err = r.worker.call(passTimeout, r.lesson(layer, false), x, x)
	}
	if err != nil {
		r.lengths = nil
	}
	return err
}

func (r *recorder) Backward(gradient []float32) error {
	if r.lengths == nil {
		return errors.New("the tape holds nothing: each Backward needs a Forward before it")
	}
	if want := len(r.inputs[0]); len(gradient) != want {
		return fmt.Errorf("the gradient has %d values, but the forward pass had %d", len(gradient), want)
	}
	defer func() { r.lengths = nil }()
	r.pending.Store(true)
	for layer, input := range slices.Backward(r.inputs) {
		r.buffer = append(append(r.buffer[:0], input...), gradient...)
		if _, err := r.worker.call(passTimeout, r.lesson(layer, true), r.buffer, gradient); err != nil {
			return err
		}
	}
	if r.hostLayers {
		return r.host.Backward(gradient)
	}
	return nil
}

func (r *recorder) Loss(x []float32, targets []int32, gradient []float32) (loss float64, err error) {
	width := r.config.Width
	switch {
	case !r.head && r.host == nil:
		return 0, engine.ErrNotEntry
	case !r.head:
		return r.host.Loss(x, targets, gradient)
	case len(x) != len(targets)*width || gradient != nil && len(gradient) != len(x):
		return 0, fmt.Errorf("%d targets need %d hidden states and as many gradients, not %d and %d", len(targets), len(targets)*width, len(x), len(gradient))
	}
	var rows []int
	for row, target := range targets {
		if target < engine.NoTarget || int(target) >= r.config.Vocab {
			return 0, fmt.Errorf("the token at index %d is outside the vocabulary of %d", row, r.config.Vocab)
		} else if target != engine.NoTarget {
			rows = append(rows, row)
		}
	}
	for some := range slices.Chunk(rows, passRows) {
		part, err := r.lossOf(some, x, targets, gradient)
		if loss += part; err != nil {
			return 0, err
		}
	}
	for row, target := range targets {
		if target == engine.NoTarget && gradient != nil {
			clear(gradient[row*width:][:width])
		}
	}
	return loss, nil
}

func (r *recorder) lossOf(rows []int, x []float32, targets []int32, gradient []float32) (loss float64, err error) {
	width, l := r.config.Width, &headLoss{Back: gradient != nil, Sums: r.summed.ID()}
	r.buffer = xslices.Resize(r.buffer, len(rows)*(1+width))
	for i, row := range rows {
		l.Targets = append(l.Targets, targets[row])
		copy(r.buffer[i*width:], x[row*width:][:width])
	}
	results := r.buffer
	if l.Back {
		r.pending.Store(true)
	} else {
		results = results[:len(rows)]
	}
	if _, err := r.worker.call(passTimeout, &request{Loss: l}, r.buffer[:len(rows)*width], results); err != nil {
		return 0, err
	}
	for i, row := range rows {
		loss -= math.Log(float64(max(results[i], math.SmallestNonzeroFloat32))) // so at most 103 nats
		if l.Back {
			copy(gradient[row*width:][:width], results[len(rows)+i*width:])
		}
	}
	return loss, nil
}

func (r *recorder) EmbedBackward(tokens []int32, gradient []float32) error {
	if r.host == nil {
		return engine.ErrNotEntry
	}
	return r.host.EmbedBackward(tokens, gradient)
}
