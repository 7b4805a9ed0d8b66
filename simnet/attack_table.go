package simnet

import (
	"github.com/gimbal/gimbal/simnet/internal/align"
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/known"
	"github.com/gimbal/gimbal/simnet/internal/learn"
	"github.com/gimbal/gimbal/simnet/internal/snoop"
	"github.com/gimbal/gimbal/simnet/internal/standin"
	"github.com/gimbal/gimbal/simnet/internal/sybil"
	"github.com/gimbal/gimbal/simnet/internal/theft"
)

// attackTable lists the attacks, in the order of help and of the report.
func attackTable() []attack.Attack {
	shardsOnly, oneAtATime := attack.Reach{Entry: true}, attack.Reach{Entry: true, AtOnce: 1}
	return []attack.Attack{
		{Name: "stitch", Setup: theft.Stitch, Reach: oneAtATime,
			Attacker: "joins copies of all stages from different epochs"},
		{Name: "leapfrog", Setup: theft.Leapfrog, Reach: attack.Reach{Entry: true, AtOnce: 2},
			Attacker: "holds each neighbouring pair of stages at some time, never all at once"},
		{Name: "known-prompt", Setup: known.Attack, Reach: oneAtATime,
			Attacker: "holds each stage at a different time, sends the same prompts, and solves for the bridges"},
		{Name: "ancestor", Setup: align.Ancestor, Reach: shardsOnly,
			Attacker: "has every shard, and aligns them to a public base model"},
		{Name: "statistics", Setup: align.Statistics, Reach: shardsOnly,
			Attacker: "has every shard, and aligns them by the structure of their weights alone"},
		{Name: "learn-bridges", Setup: learn.Bridges, Reach: shardsOnly,
			Attacker: "has every shard, and trains only the bridges"},
		{Name: "fine-tune", Setup: learn.FineTune, Reach: shardsOnly, Model: learn.FineTuneModel,
			Attacker: "trains all the stitched weights, against training from scratch"},
		{Name: "relearn-entry", Setup: standin.Attack, Reach: attack.Reach{AtOnce: attack.AllStages},
			Attacker: "has every stage and bridge but the entry's, and trains a stand-in for it"},
		{Name: "sybil", Setup: sybil.Attack, Reach: oneAtATime,
			Attacker: "keeps rejoining under new keys, to hold every stage"},
		{Name: "read-prompt", Setup: snoop.ReadPrompt, Reach: attack.Reach{AtOnce: 1},
			Attacker: "holds one stage after the entry, and reads other clients' tokens"},
		{Name: "gradients", Setup: snoop.Gradients, Reach: attack.Reach{Entry: true, AtOnce: 1, Tuner: true},
			Attacker: "holds one stage at a time while someone fine-tunes, reads the text, and solves for the bridges"},
	}
}

func attackNames() (names []string) {
	for _, a := range attackTable() {
		names = append(names, a.Name)
	}
	return names
}
