package stage

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/manifest"
)

const (
	// Caches take memory only as they fill, so this is a ceiling and not a cost.
	defaultCacheBytes = 2 << 30
	overheadBytes     = 100 << 20
	// Six links, each with a stored and a serving copy, and room for the f64 work of a rotation.
	portBytesPerCell = 6*(4+4) + 24
	minCacheTokens   = 2048
)

// CacheTokens is how many tokens a stage's caches may hold under a memory limit, 0 being none. It fails if the stage does not fit.
func CacheTokens(m *manifest.Manifest, number int, memory int64) (int, error) {
	perToken := engine.CacheBytesPerToken(m.Config, m.Stages[number].Layers, m.Quant)
	least := int64(min(minCacheTokens, m.Config.Context)+engine.PageTokens) * perToken
	if memory == 0 {
		return int(max(defaultCacheBytes, least) / perToken), nil
	}
	width := int64(m.Config.Width)
	fixed := m.Stages[number].Shard.Bytes + portBytesPerCell*width*width + overheadBytes
	if memory < fixed+least {
		return 0, fmt.Errorf("stage %d needs about %s of memory, and --memory allows %s; raise it, or ask for another stage",
			number, humanize.Bytes(uint64(fixed+least)), humanize.Bytes(uint64(max(memory, 0))))
	}
	return int((memory - fixed) / perToken), nil
}
