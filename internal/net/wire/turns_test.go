package wire

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestOnePeerCannotTakeEveryTurn(t *testing.T) {
	turns := newTurns(16)
	for range 12 {
		must(t, turns.take("greedy"))
	}
	wantRefusal(t, turns.take("greedy"), Busy, "already answering 12")
	others := []peer.ID{"a", "a", "b", "c"}
	for _, id := range others {
		must(t, turns.take(id))
	}
	wantRefusal(t, turns.take("e"), Busy, "already answering 16")
	for _, id := range others {
		turns.give(id)
	}
	turns.give("greedy")
	must(t, turns.take("greedy"))
	if len(turns.byPeer) != 1 {
		t.Errorf("peers with no turn are remembered: %v", turns.byPeer)
	}
}
