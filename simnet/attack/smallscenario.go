package attack

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// storyBytes is the length of the text that is made up when a small model is given none.
const storyBytes = 1 << 20

// openSmall trains a small model on the part of the text that is never scored, and opens a scenario on it.
func openSmall(ctx context.Context, o scenarioOptions, tokens int) (_ *Scenario, err error) {
	if o.Model, err = os.MkdirTemp("", "simnet-model-"); err != nil {
		return nil, err
	}
	err = prepareSmallModel(o.Model)
	if o.TextFile == "" {
		o.TextFile = filepath.Join(o.Model, "stories.txt")
		err = errors.Join(err, os.WriteFile(o.TextFile, []byte(makeStories(o.Seed, storyBytes)), 0o600))
	}
	var s *Scenario
	if err == nil {
		s, err = openScenario(ctx, o)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(o.Model))
	}
	s.temporary = append(s.temporary, o.Model)
	defer s.pauseClocks()()
	if err := trainSmallModel(ctx, o.Model, s.corpus.train, tokens, o.Seed, s.options.Progress); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}
