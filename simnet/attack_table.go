package simnet

import (
	"github.com/gimbal/gimbal/simnet/internal/align"
	"github.com/gimbal/gimbal/simnet/internal/attack"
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
		{Name: "sybil", Attacker: "keeps rejoining under new keys, to hold every stage", Setup: sybil.Attack},
		{Name: "read-prompt", Attacker: "holds one stage after the entry, and reads other clients' tokens", Setup: snoop.ReadPrompt},
	}
}
