package engine

// A Learner is what tuning needs of an engine. It is made with an adapter's values, and with sums for their gradients.
// Both stay the caller's, and an engine may work on copies of them.
// Its recorders may run on different goroutines, but none during Reload, Gather or Close.
type Learner interface {
	// Reload follows a change of the values.
	Reload() error
	// Gather brings the sums up to date with all that the recorders have done. The caller may then read or clear them.
	Gather() error
	NewRecorder() Recorder
	// Embed writes each token's embedding to a row of x. Only the entry has it.
	Embed(tokens []int32, x []float32) error
	Close()
}

// A Recorder takes one batch at a time forwards and back, and sums the gradients of the values that learn.
// It is for one goroutine at a time. Tape's methods state the rules.
type Recorder interface {
	Forward(x []float32, lengths []int) error
	Backward(gradient []float32) error
	Loss(x []float32, targets []int32, gradient []float32) (float64, error)
	EmbedBackward(tokens []int32, gradient []float32) error
}

// NewTuner returns the learner of an adapter, whose values are as SplitAdapter describes.
func (s *Stage) NewTuner(rank int, values, sums []float32) (Learner, error) {
	adapter, err := s.NewAdapter(rank, values)
	return &tuner{s, adapter, values, sums}, err
}

type tuner struct {
	*Stage
	adapter      *Adapter
	values, sums []float32
}

func (t *tuner) Reload() error         { t.adapter.Set(t.values); return nil }
func (t *tuner) Gather() error         { return nil }
func (t *tuner) NewRecorder() Recorder { return recorder{Tape: t.adapter.NewTape(t.sums)} }
func (t *tuner) Close()                {}

type recorder struct {
	*Tape
	sums Tensors // nil if no weight learns
}

func (r recorder) Backward(gradient []float32) error { return r.Tape.Backward(gradient, r.sums) }

func (r recorder) Loss(x []float32, targets []int32, gradient []float32) (float64, error) {
	return r.Tape.Loss(x, targets, gradient, r.sums)
}

func (r recorder) EmbedBackward(tokens []int32, gradient []float32) error {
	return r.Tape.EmbedBackward(tokens, gradient, r.sums)
}
