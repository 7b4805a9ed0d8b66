package client

import (
	"context"
	"time"

	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/census"
)

// learnNames lets `peernode ledger` name the contributors that this run has heard of, if that is quick.
func (c *Client) learnNames() {
	entries := c.connectedEntries()
	snapshot, err := ledger.ReadSnapshot(string(c.Dir))
	if err != nil || len(entries) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	census.LearnNames(ctx, c.host, c.Dir, entries[0], snapshot.Report().Contributions)
}
