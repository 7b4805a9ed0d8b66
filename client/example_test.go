package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/test/swarmtest"
)

func Example() {
	// A program takes its own folder, and a line from `peernode invite --client`. This ring's model is random, and talks nonsense.
	dir, invite, stopRing := swarmtest.InviteClient()
	defer stopRing()

	ctx := context.Background()
	c, err := client.Open(ctx, client.Config{Dir: dir, Invite: invite})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = c.Close() }()

	request := client.Request{Messages: []client.Message{{Role: "user", Content: "Hello"}}, MaxTokens: 20}
	answer, err := c.Chat(ctx, request, func(piece string) { fmt.Fprint(os.Stderr, piece) })
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(c.Model(), "wrote", answer.AnswerTokens, "tokens")
	// Output: tiny wrote 20 tokens
}
