package node_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/gimbal/gimbal/internal/test/swarmtest"
	"github.com/gimbal/gimbal/node"
)

func Example() {
	// A program takes its own folder, and a line from `peernode invite`.
	dir, invite, stopRing := swarmtest.InviteHolder()
	defer stopRing()

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	peer, err := node.Start(ctx, node.Config{Dir: dir, Invite: invite, Listen: []string{"127.0.0.1:0"}, Threads: 1})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = peer.Close() }()

	// It downloads its shard and gets its links in the background.
	for !peer.Status().Serving {
		select {
		case <-peer.Done():
			log.Panic(peer.Err())
		case <-ctx.Done():
			log.Panic(peer.Status().Why)
		case <-time.After(100 * time.Millisecond):
		}
	}
	status := peer.Status()
	fmt.Println("serving stage", status.Stage, "of", status.Model)

	peer.Drain(ctx) // Lets the answers in progress finish.
	// Output: serving stage 1 of tiny
}
