package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/test/swarmtest"
)

func TestChat(t *testing.T) {
	dir, invite, stop := swarmtest.InviteClient()
	defer stop()
	opening, opened := context.WithCancel(t.Context())
	c, err := client.Open(opening, client.Config{Dir: dir, Invite: invite})
	if opened(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	hello := []client.Message{{Role: "user", Content: "Hello"}}

	var streamed string
	answer, err := c.Chat(t.Context(), client.Request{Messages: hello, Schema: []byte(`{"const": "😸 then more"}`), Stop: []string{"", "then"}}, func(s string) { streamed += s })
	if err != nil || strings.TrimSpace(answer.Text) != `"😸` || streamed != answer.Text || !answer.Complete {
		t.Errorf("got %+v and %v, streamed as %q", answer, err, streamed)
	}
	if _, err := c.Chat(t.Context(), client.Request{Messages: hello, Schema: []byte(`{"not": {}}`)}, nil); err == nil || !strings.Contains(err.Error(), `"not"`) {
		t.Errorf("a keyword that cannot be enforced gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answer, err = c.Chat(ctx, client.Request{Messages: hello}, func(string) { cancel() })
	if !errors.Is(err, context.Canceled) || answer.Text == "" || answer.Complete {
		t.Errorf("a cancelled chat gave %+v and %v", answer, err)
	}
}
