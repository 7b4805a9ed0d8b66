package entry

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
)

func TestAStagesShardIsTheOneThatMostOfItsSignersWrote(t *testing.T) {
	// Each word is a holder: its shard, or how it fails. A "twisted" one signs the true CID with other chunk hashes.
	for holders, want := range map[string]string{
		"true":                   "true",
		"false true true":        "true",
		"twisted true true":      "true",
		"true silent":            "true",
		"behind behind true":     "true",
		"false true true silent": "true",
		"false slow slow":        "true",
		"false true":             "",
		"behind":                 "",
		"":                       "",
	} {
		var ids []peer.ID
		for _, word := range strings.Fields(holders) {
			ids = append(ids, peer.ID(word))
		}
		ask := func(ctx context.Context, id peer.ID) (revisions.Shard, error) {
			shard := revisions.Shard{Content: manifest.DescribeBytes([]byte(id)), Cuts: make([]signed.Value[revision.Cut], 1)}
			switch id {
			case "silent":
				<-ctx.Done()
				return shard, ctx.Err()
			case "slow":
				time.Sleep(100 * time.Millisecond)
				shard.Content = manifest.DescribeBytes([]byte("true"))
			case "behind":
				return shard, errors.New("it has another round")
			case "twisted":
				shard.Content.CID = manifest.DescribeBytes([]byte("true")).CID
			}
			return shard, nil
		}
		var timeUp <-chan time.Time
		if strings.Contains(holders, "silent") {
			timeUp = time.After(time.Second)
		} else if strings.Contains(holders, "slow") {
			timeUp = time.After(0)
		}
		shard, err := agreeOnShard(t.Context(), ids, ask, timeUp)
		if (err == nil) != (want != "") || err == nil && !shard.Content.Matches(0, []byte(want)) {
			t.Errorf("holders %q agree on %v (%v), and should on %q", holders, shard.Content.CID, err, want)
		}
	}
}
