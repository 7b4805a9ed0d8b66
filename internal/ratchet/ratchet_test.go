package ratchet

import (
	"math/rand/v2"
	"testing"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/wire"
)

func TestNoCrashLocksTheHolderOutAndEveryOlderCopyIsRefused(t *testing.T) {
	holder, entry := New(folder.Dir(t.TempDir())), New(folder.Dir(t.TempDir()))
	member := custody.Member{ID: "holder", Invite: "invite"}
	random := rand.New(rand.NewPCG(1, 1))
	var copies []Tokens // taken between steps
	for range 20 {
		before, _ := holder.Tokens("entry")
		if before.Next == nil {
			copies = append(copies, before)
		}
		tokens, err := holder.Begin("entry")
		reached := random.IntN(3) // how far the step gets before a crash
		if err == nil && reached >= 1 {
			err = entry.Step(member, tokens)
		}
		if err == nil && reached == 2 {
			err = holder.Finish("entry", tokens.Next)
		}
		after, _ := holder.Tokens("entry")
		if err != nil || entry.Check(member, after) != nil {
			t.Fatalf("the holder is locked out (%v)", err)
		}
		for _, old := range copies {
			if reached >= 1 && wire.CodeOf(entry.Check(member, old)) != wire.Denied {
				t.Fatal("an older copy passed")
			}
		}
	}
	if len(copies) < 3 {
		t.Fatalf("only %d steps finished", len(copies))
	}
	if member.Invite = "another"; entry.Check(member, Tokens{}) != nil {
		t.Error("a new invite does not start afresh")
	}
}
