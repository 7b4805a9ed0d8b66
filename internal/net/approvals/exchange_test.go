package approvals

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/approval"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

func TestAChainOfTheLargestStepsFitsInRequests(t *testing.T) {
	model := manifest.DescribeBytes(nil).CID
	chain, keys, ids := approval.New(model, 1), []crypto.PrivKey{}, []peer.ID{}
	for i := range approval.MaxRoll {
		key, id := manifesttest.Key(fmt.Sprint(i))
		keys, ids = append(keys, key), append(ids, id)
	}
	for i := range 20 {
		step := approval.Step{Admit: ids[i]}
		for _, key := range keys[:i+1] {
			ballot := chain.Application(approval.Holder{ID: ids[i]})
			ballot.Drop = append(ids, ids...)
			vote, err := signed.Sign(key, ballot)
			if err != nil {
				t.Fatal(err)
			}
			step.Votes = append(step.Votes, vote)
		}
		var err error
		if chain, err = chain.Extend(step); err != nil {
			t.Fatal(err)
		}
	}
	for behind := approval.New(model, 1); behind.Head() != chain.Head(); {
		marks := marksFor([]approval.Chain{chain}, marksFor([]approval.Chain{behind}, nil))
		if data, err := json.Marshal(news{Marks: marks}); err != nil || len(data) > call.MaxRequest || len(marks[0].Steps) == 0 {
			t.Fatalf("after %d steps come %d more, in %d bytes: %v", len(behind.Steps()), len(marks[0].Steps), len(data), err)
		}
		behind = follow(behind, marks[0], func(approval.Chain, approval.Step) bool { return true })
	}
}
