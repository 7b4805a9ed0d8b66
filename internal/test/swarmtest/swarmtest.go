// Package swarmtest starts a ring of the tiny random model for an example, which has no testing.T.
package swarmtest

import (
	"context"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

// InviteClient starts a ring on loopback, and returns an unused folder and a client's invite. It panics if it cannot.
func InviteClient() (dir, invite string, stop func()) {
	return start(publish.Offer{Role: custody.Client})
}

// InviteHolder is InviteClient for a holder of stage 1.
func InviteHolder() (dir, invite string, stop func()) {
	return start(swarm.HolderOffer("guest", 1))
}

func start(offer publish.Offer) (dir, invite string, stop func()) {
	root, err := os.MkdirTemp("", "gimbal-example")
	must(err)
	source := filepath.Join(root, "tiny")
	must(testmodel.Write(source, 1))
	ring, err := swarm.Start(context.Background(), swarm.Options{
		Publish: publish.Options{Model: source, Out: filepath.Join(root, "out"), Stages: 2, Quant: model.F32}, Peer: node.Config{Threads: 1},
	})
	must(err)
	invite, err = ring.Invite(context.Background(), offer)
	must(err)
	return ring.Dir("guest"), invite, func() {
		must(ring.Close())
		must(os.RemoveAll(root))
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
