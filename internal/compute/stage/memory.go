package stage

import (
	"fmt"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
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
func Memory(shard model.ShardSpec) (least, unlimited int64) {
	fixed, _, leastCache := memoryCosts(shard)
	return fixed + leastCache, fixed + max(defaultCacheBytes, leastCache)
}

func memoryCosts(shard model.ShardSpec) (fixed, perToken, leastCache int64) {
	width := int64(shard.Config.Width)
	fixed = shard.Bytes + portBytesPerCell*width*width + overheadBytes
	perToken = engine.CacheBytesPerToken(shard.Config, shard.Layers, shard.Quant)
	session := SessionBytes(shard, min(minCacheTokens, shard.Config.Context))
	return fixed, perToken, session + engine.PageTokens*perToken
}

// SessionBytes is the most that a session of so many tokens takes: its cache, and the outputs that are kept with it.
func SessionBytes(shard model.ShardSpec, tokens int) int64 {
	return engine.CacheBytes(shard.Config, shard.Layers, shard.Quant, tokens) + outputsOf(shard).bytes(tokens)
}

// CacheTokens is how many tokens a stage's caches may hold under a memory limit, 0 being none. It fails if the stage does not fit.
func CacheTokens(shard model.ShardSpec, memory int64) (int, error) {
	fixed, perToken, least := memoryCosts(shard)
	if memory == 0 {
		return int(max(defaultCacheBytes, least) / perToken), nil
	}
	if memory < fixed+least {
		return 0, fmt.Errorf("stage %d needs about %s of memory, and --memory allows %s; raise it, or run the peer on a machine with more",
			shard.Stage, printable.AtLeast(fixed+least), printable.Size(memory))
	}
	return int((memory - fixed) / perToken), nil
}

// SharedMemory is the least in which two such shards can be in memory together.
func SharedMemory(shard model.ShardSpec) int64 {
	fixed, _, least := memoryCosts(shard)
	return fixed + shard.Bytes + 2*least
}

// SharedCacheTokens is CacheTokens for each of two such shards that are in memory together, under a limit.
func SharedCacheTokens(shard model.ShardSpec, memory int64) (int, error) {
	fixed, perToken, _ := memoryCosts(shard)
	if need := SharedMemory(shard); memory < need {
		return 0, fmt.Errorf("two shards at once need about %s of memory, and --memory allows %s; raise it, or wait until other holders have taken over",
			printable.AtLeast(need), printable.Size(memory))
	}
	return int((memory - fixed - shard.Bytes) / perToken / 2), nil
}
