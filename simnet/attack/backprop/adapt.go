package backprop

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

// The rank and the rate are those of `peernode tune`.
const (
	adapterRank = 8
	adapterRate = 1e-3
)

// Adapt returns the pipeline with low-rank adapters on every layer, which it trains for one pass over the answers.
// The shards are left as they are.
func Adapt(ctx context.Context, lab *attacker.Lab, p attacker.Pipeline, chats []attacker.Chat) (attacker.Pipeline, error) {
	if len(chats) == 0 {
		return p, nil
	}
	p.Shards = slices.Clone(p.Shards)
	ring, adams := NewRing(p), make([]*Adam, len(p.Shards))
	for i, shard := range p.Shards {
		adapted := *shard
		adams[i] = NewAdam(make([]float32, engine.AdapterSize(shard.Config, shard.Layers, adapterRank)))
		train.Settings{Rank: adapterRank}.Initialise(shard.Config, shard.Layers, i, adams[i].Values)
		var err error
		if adapted.Adapter, err = shard.Engine.NewAdapter(adapterRank, adams[i].Values); err != nil {
			return p, err
		}
		p.Shards[i], ring.tapes[i] = &adapted, adapted.Adapter.NewTape(adams[i].Gradient)
	}
	ring.grads[0] = engine.Tensors{} // so that the gradient goes back through the entry's layers too
	// Every model that is compared gets the chats in the same order.
	for step, i := range rand.New(rand.NewPCG(0, 0)).Perm(len(chats)) {
		if _, err := ring.ForwardBackward(answerBatch(chats[i])); errors.Join(err, ctx.Err()) != nil {
			return p, errors.Join(err, ctx.Err())
		}
		for stage, adam := range adams {
			adam.Step(adapterRate * Decay(float64(step)/float64(len(chats))))
			p.Shards[stage].Adapter.Set(adam.Values)
		}
		lab.Progress("learning from the answers", int64(step+1), int64(len(chats)))
	}
	return p, nil
}

func answerBatch(chat attacker.Chat) Batch {
	tokens := slices.Concat(chat.Question, chat.Answer[:len(chat.Answer)-1])
	unlearnt := slices.Repeat([]int32{engine.NoTarget}, len(chat.Question)-1)
	return Batch{Tokens: tokens, Targets: append(unlearnt, chat.Answer...), Lengths: []int{len(tokens)}}
}
