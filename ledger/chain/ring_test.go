package chain_test

import (
	"bytes"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/query"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

// canaryCounter counts the failed canaries in a log.
type canaryCounter struct{ atomic.Int32 }

func (c *canaryCounter) Write(line []byte) (int, error) {
	c.Add(int32(bytes.Count(line, []byte("a canary failed"))))
	return len(line), nil
}

// A holder refuses canaries until it has a deposit, and the entry's pauses between them grow.
func TestARingAnswersAsSoonAsItsDepositsAreConfirmed(t *testing.T) {
	t.Parallel()
	c, ctx, source, out := newChain(t, delay), t.Context(), t.TempDir(), t.TempDir()
	must(t, testmodel.Write(source, 1))
	_, err := publish.Publish(ctx, publish.Options{
		Model: source, Out: out, Stages: 2, Quant: model.F32, Chain: &manifest.Chain{ID: c.domain.ChainID, Contract: c.domain.Contract.Hex()},
	})
	must(t, err)
	var failed canaryCounter
	var addrs []string
	for stage := range 2 {
		peer, err := node.Start(ctx, node.Config{
			Dir: publish.StageDir(out, stage), Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Peers: addrs, Threads: 1, RPC: c.rpc, Log: slog.New(slog.NewTextHandler(&failed, nil)),
		})
		must(t, err)
		t.Cleanup(func() { must(t, peer.Close()) })
		if stage == 0 {
			addrs = peer.Status().Addrs
		}
	}
	p, err := publish.Open(ctx, publish.Config{Dir: publish.Dir(out), Peers: addrs})
	must(t, err)
	invitation, err := p.Invite(ctx, publish.Offer{Role: custody.Client})
	must(t, err)
	must(t, p.Close())
	clientDir := filepath.Join(out, "client")
	user, err := client.Open(ctx, client.Config{Dir: clientDir, Invite: invitation.Line, Peers: addrs})
	must(t, err)
	t.Cleanup(func() { must(t, user.Close()) })
	ask := func() error {
		_, err := user.Generate(ctx, query.Request{Prompt: []int32{1, 2, 3}, MaxTokens: 4}, func(int32) {})
		return err
	}
	refused(t, ask(), "out of credit")

	ledgertest.Eventually(t, "the next canary is 8 seconds away", func() bool { return failed.Load() >= 4 })
	for _, dir := range []string{clientDir, publish.StageDir(out, 0)} {
		s, err := ledger.OpenSettlement(ctx, dir, c.rpc)
		must(t, err)
		t.Cleanup(s.Close)
		sent, err := s.Deposit(ctx, c.keys[0], s.Payees()[0], 100_000)
		must(t, err)
		must(t, s.Confirm(ctx, sent))
	}
	must(t, ask())
}
