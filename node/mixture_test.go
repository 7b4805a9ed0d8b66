package node_test

import (
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestAMixtureAnswersAlikeWithGuessesACachedPrefixAndFailover(t *testing.T) {
	r := startRing(t, 2, func(o *swarm.Options) { must(t, testmodel.WriteMixture(o.Publish.Model, 1)) })
	request := r.request(40)
	want := r.ask(request)
	r.eventually("a turn is resumed", func() bool { // Routes may change with load.
		again := r.ask(request)
		if !slices.Equal(again.Tokens, want.Tokens) {
			t.Fatalf("with %d tokens cached:\n got %v\nwant %v", again.Cached, again.Tokens, want.Tokens)
		}
		return again.Cached > 0
	})
	if finding, err := r.Peer("stage-0").Entry().Audit(t.Context()); err != nil || !finding.Agreed {
		t.Errorf("an audit gave %+v, %v", finding, err)
	}
	r.compare(func(right, wrong, _ int) bool { return right > 0 && wrong > 0 })
	got, err := r.interrupt(request, func() { _ = r.Stop(r.busy(2).Name) })
	if must(t, err); !slices.Equal(got.Tokens, want.Tokens) || got.Failovers == 0 {
		t.Errorf("after %d failovers:\n got %v\nwant %v", got.Failovers, got.Tokens, want.Tokens)
	}
}
