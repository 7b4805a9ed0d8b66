package node

import (
	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/stage"
)

func (n *Node) openStage(pool *engine.Pool) (*stage.Stage, error) {
	m, number := n.self.Manifest, n.self.Stage
	room, err := stage.CacheTokens(m, number, n.config.Memory)
	if err != nil {
		return nil, err
	}
	runner, err := engine.Open(n.dir.Path(folder.Shard), m.Config, m.Stages[number].Layers, m.Quant, pool)
	if err != nil {
		return nil, err
	}
	return stage.New(runner, m.Config, number, n.config.Threads, room)
}
