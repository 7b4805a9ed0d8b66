package stage

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/printable"
)

const (
	// Caches take memory only as they fill, so this is a ceiling and not a cost.
	defaultCacheBytes = 2 << 30
	overheadBytes     = 100 << 20
	// Six links, each with a stored and a serving copy, and room for the f64 work of a rotation.
	portBytesPerCell = 6*(4+4) + 24
	minCacheTokens   = 2048
)

// Memory is what a stage takes, in bytes: the least that it can run in, and the most that it uses when it is given no limit.
func Memory(m *manifest.Manifest, number int) (least, unlimited int64) {
	fixed, _, leastCache := memoryCosts(m, number)
	return fixed + leastCache, fixed + max(defaultCacheBytes, leastCache)
}

func memoryCosts(m *manifest.Manifest, number int) (fixed, perToken, leastCache int64) {
	width := int64(m.Config.Width)
	fixed = m.Stages[number].Shard.Bytes + portBytesPerCell*width*width + overheadBytes
	perToken = engine.CacheBytesPerToken(m.Config, m.Stages[number].Layers, m.Quant)
	return fixed, perToken, int64(min(minCacheTokens, m.Config.Context)+engine.PageTokens) * perToken
}

// CacheTokens is how many tokens a stage's caches may hold under a memory limit, 0 being none. It fails if the stage does not fit.
func CacheTokens(m *manifest.Manifest, number int, memory int64) (int, error) {
	fixed, perToken, least := memoryCosts(m, number)
	if memory == 0 {
		return int(max(defaultCacheBytes, least) / perToken), nil
	}
	if memory < fixed+least {
		return 0, fmt.Errorf("stage %d needs about %s of memory, and --memory allows %s; raise it, or ask for another stage",
			number, printable.Size(fixed+least), printable.Size(memory))
	}
	return int((memory - fixed) / perToken), nil
}
