package wire

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// busyIfLimited keeps a stream that either end's resource manager has turned away from passing for a dead peer.
func busyIfLimited(err error) error {
	reset, ok := errors.AsType[*network.StreamError](err)
	if ok && reset.ErrorCode == network.StreamResourceLimitExceeded || errors.Is(err, network.ErrResourceLimitExceeded) {
		return RefuseBusy(time.Second, "there are too many streams to this peer")
	}
	return err
}
