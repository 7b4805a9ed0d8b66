// Package methods has the attacks. Each sees only what package attacker gives it: a test checks that nothing here
// imports a package that publishes a model or runs nodes. A new attack is a setup function and a line in All.
package methods

import (
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

const noBridges = "it looks for bridges, and blind layers have none; `stitch --blind` scores what shares give"

// All lists the attacks, in the order of help and of the report.
func All() []attacker.Method {
	shardsOnly, oneAtATime := attacker.Reach{Entry: true}, attacker.Reach{Entry: true, AtOnce: 1}
	return []attacker.Method{
		{Name: "stitch", Setup: stitch, OnSeats: stitchSeats, Reach: oneAtATime,
			Attacker: "joins copies of all stages from different epochs"},
		{Name: "leapfrog", Setup: leapfrog, OnSeats: leapfrogSeats, Reach: attacker.Reach{Entry: true, AtOnce: 2},
			Attacker: "holds each neighbouring pair of stages at some time, never all at once"},
		{Name: "known-prompt", Setup: knownPrompt, OnSeats: knownPromptSeats, Reach: oneAtATime,
			Attacker: "holds each stage at a different time, sends the same prompts, and solves for the bridges"},
		{Name: "ancestor", Setup: alignToAncestor, OnSeats: ancestorSeats, Reach: oneAtATime,
			Attacker: "has every shard, and aligns them to a public base model"},
		{Name: "splice", Setup: splice, OnSeats: ancestorSeats, Reach: attacker.Reach{AtOnce: 1},
			Attacker: "has some stages but not the entry, and takes the rest from a public base model"},
		{Name: Yardstick, Setup: distil,
			Attacker: "has no shard, and tunes a public base model on the answers that it gets as a client"},
		{Name: "statistics", Setup: alignByStatistics, NotOnSeats: noBridges, Reach: shardsOnly,
			Attacker: "has every shard, and aligns them by the structure of their weights alone"},
		{Name: "learn-bridges", Setup: learnBridges, NotOnSeats: noBridges, Reach: shardsOnly,
			Attacker: "has every shard, and trains only the bridges"},
		{Name: "fine-tune", Setup: fineTune, Reach: shardsOnly, Model: fineTuneModel,
			NotOnSeats: "it starts from stolen weights, and a seat has none; `stitch --blind` scores what shares give",
			Attacker:   "trains all the stitched weights, against training from scratch"},
		{Name: "relearn-entry", Setup: relearnEntry, Reach: attacker.Reach{AtOnce: attacker.AllStages}, NoAncestor: true,
			NotOnSeats: "it needs the stages after the entry in the clear; `stitch --blind` is given the entry's shard, and attacks the shares",
			Attacker:   "has every stage and bridge but the entry's, and trains a stand-in for it"},
		{Name: "sybil", Setup: sybil, Reach: oneAtATime,
			NotOnSeats: "it counts stages that are held at any time; false names that get two seats at once are the control of `leapfrog --blind`",
			Attacker:   "keeps rejoining under new keys, to hold every stage"},
		{Name: "read-prompt", Setup: readPrompt, OnSeats: readPromptSeats, Reach: attacker.Reach{AtOnce: 1},
			Attacker: "holds one stage after the entry, and reads other clients' tokens"},
		{Name: "gradients", Setup: readGradients, OnSeats: readGradientsSeats, Reach: attacker.Reach{Entry: true, AtOnce: 1, Tuner: true},
			Attacker: "holds one stage at a time while someone fine-tunes, reads the text, and solves for the bridges"},
	}
}

// Names lists the names of All.
func Names() (names []string) {
	for _, a := range All() {
		names = append(names, a.Name)
	}
	return names
}
