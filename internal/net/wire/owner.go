package wire

import (
	"context"

	"github.com/libp2p/go-libp2p/core/host"
)

// An owner waits, as it closes, for the goroutines of its calls and channels. Every peer's and client's host is one.
type owner interface {
	Context() context.Context
	Go(work func())
}

func ownerOf(h host.Host) owner {
	if o, ok := h.(owner); ok {
		return o
	}
	return unowned{}
}

// unowned stands for a bare libp2p host.
type unowned struct{}

func (unowned) Context() context.Context { return context.Background() }
func (unowned) Go(work func())           { go work() }
