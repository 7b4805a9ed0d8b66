package dht

import (
	"context"
	"fmt"
	"slices"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/routing"
)

// OpenToJoin opens the directory for a peer that is no member yet, and so knows of no revocations.
func OpenToJoin(h *p2p.Host, m *manifest.Manifest) (join.Directory, error) {
	return Open(Config{Host: h, Manifest: m})
}

// Weakest returns the stage, of those given, that most needs a holder with so many threads.
func (d *Directory) Weakest(ctx context.Context, stages []int, threads int) (int, error) {
	holders, err := d.Everyone(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot ask the network which stage is weakest: %w", err)
	}
	// The choice is for good, and a stage with no holder has nobody to give its shard.
	held := slices.DeleteFunc(slices.Clone(stages), func(stage int) bool {
		return !slices.ContainsFunc(holders, func(h Holder) bool { return h.Stage == stage })
	})
	if len(held) == 0 {
		return 0, fmt.Errorf("no holder of the open stages that fit this machine, %v, is running to give its shard; try again later, or tell the publisher", stages)
	}
	return routing.Weakest(held, Capacities(holders), threads), nil
}
