package engine

// A Pretrainer is a stage in f32 of which every weight learns. Several sessions share it, each with its own sums.
// Stage is the one in Go, and its methods state the rules.
type Pretrainer interface {
	SetTensors(Tensors) error
	Embed(tokens []int32, x []float32) error
	NewRecorder(sums Tensors) Recorder
	// Gather brings sums up to date with all that their recorders have done. The caller may then read or clear them.
	Gather(sums Tensors) error
	Close()
}

// NewRecorder returns a tape that has added to the sums by the time each of its calls returns.
func (s *Stage) NewRecorder(sums Tensors) Recorder { return recorder{s.NewTape(), sums} }

// Gather has nothing to do.
func (s *Stage) Gather(Tensors) error { return nil }
