package engine

import "errors"

// Ends returns the stage itself, which has an entry's embedding and head.
func (s *Stage) Ends() *Stage { return s }

// Pool is the one that the stage computes on.
func (s *Stage) Pool() *Pool { return s.pool }

// HeadInputs replaces each row of x by what the head's last matrix reads. A token's logit is the product of that and its one of HeadRows.
func (s *Stage) HeadInputs(x []float32) error {
	s.life.RLock()
	defer s.life.RUnlock()
	s.headMu.Lock()
	defer s.headMu.Unlock()
	if err := s.checkEntry(x, len(x)/s.config.Width); err != nil {
		return err
	}
	copy(x, s.headInputs(x))
	return nil
}

// HeadRows writes each token's row of the head's last matrix to a row of x.
func (s *Stage) HeadRows(tokens []int32, x []float32) error {
	s.life.RLock()
	defer s.life.RUnlock()
	if err := errors.Join(s.checkEntry(x, len(tokens)), s.checkTokens(tokens, 0)); err != nil {
		return err
	}
	last := s.weights.head[len(s.weights.head)-1].projections[0].matrix
	for i, token := range tokens {
		last.Row(int(token), x[i*s.config.Width:])
	}
	return nil
}
