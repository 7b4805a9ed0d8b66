package llamacpp

import (
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
)

// Charge implements engine.Runner.
func (*Stage) Charge(tokens int) int { return engine.WholePages(tokens) }

// Gaps implements engine.Cache. This one forgets nothing.
func (*cache) Gaps() []model.Range { return nil }

// Expect implements engine.Cache.
func (*cache) Expect(int) {}
