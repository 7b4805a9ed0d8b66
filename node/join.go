package node

import (
	"context"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/routing/dht"
)

func (c *Config) joinRequest() join.Request {
	return join.Request{
		Invite: c.Invite, OpenDirectory: dht.OpenToJoin, Peers: c.Peers, Threads: c.Threads, Transports: c.Hooks.Transports,
		Fits: c.checkFit,
	}
}

// Join redeems config.Invite in config.Dir, as Start would, and starts nothing. It is not for an invite to an attested stage.
func Join(ctx context.Context, config Config) (err error) {
	if config, err = config.checked(); err != nil {
		return err
	}
	if err := config.checkDevice(ctx); err != nil {
		return err
	}
	_, _, unlock, err := join.Enter(ctx, folder.Dir(config.Dir), config.joinRequest())
	if err != nil {
		return err
	}
	return unlock()
}
