package simnet

import (
	"github.com/gimbal/gimbal/simnet/internal/align"
	"github.com/gimbal/gimbal/simnet/internal/attack"
	"github.com/gimbal/gimbal/simnet/internal/learn"
	"github.com/gimbal/gimbal/simnet/internal/snoop"
	"github.com/gimbal/gimbal/simnet/internal/sybil"
	"github.com/gimbal/gimbal/simnet/internal/theft"
)

// attackTable lists the attacks, in the order of help and of the report.
func attackTable() []attack.Attack {
	return []attack.Attack{
		{Name: "stitch", Attacker: "joins copies of all stages from different epochs", Setup: theft.Stitch},
		{Name: "leapfrog", Attacker: "holds each neighbouring pair of stages at some time, never all at once", Setup: theft.Leapfrog},
		{Name: "known-prompt", Attacker: "holds each stage at a different time, sends the same prompts, and solves for the bridges", Setup: align.KnownPrompt},
		{Name: "ancestor", Attacker: "has every shard, and aligns them to a public base model", Setup: align.Ancestor},
		{Name: "statistics", Attacker: "has every shard, and aligns them by the structure of their weights alone", Setup: align.Statistics},
		{Name: "learn-bridges", Attacker: "has every shard, and trains only the bridges", Setup: learn.Bridges},
		{Name: "fine-tune", Attacker: "trains all the stitched weights, against training from scratch", Model: learn.FineTuneModel, Setup: learn.FineTune},
		{Name: "relearn-entry", Attacker: "has every stage and bridge but the entry's, and trains a stand-in for it", Setup: learn.Entry},
		{Name: "sybil", Attacker: "keeps rejoining under new keys, to hold every stage", Setup: sybil.Attack},
		{Name: "read-prompt", Attacker: "holds one stage after the entry, and reads other clients' tokens", Setup: snoop.ReadPrompt},
	}
}
