package backprop

import "context"

// A Run is a number of training steps.
type Run struct {
	Name    string
	Batches *Batches
	// Tokens is the run's length, and BatchTokens that of a step.
	Tokens, BatchTokens int
	// Step learns from a batch, when that share of the run is done.
	Step func(b Batch, done float64) error
	// Check, unless nil, is called at the end of each of so many equal parts of the run, and at least at the end.
	Check    func(tokens int) error
	Checks   int
	Progress func(step string, done, total int64)
}

// Do carries the run out.
func (r Run) Do(ctx context.Context) error {
	checks := max(r.Checks, 1)
	for done := 0; done < r.Tokens; {
		if err := ctx.Err(); err != nil {
			return err
		}
		before := done
		done = min(done+r.BatchTokens, r.Tokens)
		if err := r.Step(r.Batches.Next(done-before), float64(before)/float64(r.Tokens)); err != nil {
			return err
		}
		r.Progress(r.Name, int64(done), int64(r.Tokens))
		if r.Check != nil && done*checks/r.Tokens > before*checks/r.Tokens {
			if err := r.Check(done); err != nil {
				return err
			}
		}
	}
	return nil
}
