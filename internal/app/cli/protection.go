package cli

import (
	"io"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// writeFounders says what to do with the founding folders.
func writeFounders(w io.Writer, m *manifest.Manifest, named bool) {
	console.Printf(w, "\nThe stage folders together are the whole model. ")
	if named {
		console.Printf(w, "Move each that you named in --operators to that operator alone, and\nleave no copy. They run `peernode serve --dir FOLDER`, with --peer ENTRY-ADDRESS if you gave none here.\n")
	} else {
		console.Printf(w, "Run them yourself, and give them to nobody: operators join by\ninvite, and `peernode leave --dir FOLDER` then retires a founder.\n")
	}
	if m.Attestation != nil {
		console.Printf(w, "An attested stage's folder is on disk and shows no report. Run it yourself, to sponsor the first VMs.\n")
	}
}

// shieldedShare is the share of a token's arithmetic that only the publisher and attested VMs may do.
func shieldedShare(m *manifest.Manifest) float64 {
	var shielded, all int64
	for i, stage := range m.Stages {
		cost := stage.Layers.Cost(m.Config)
		if all += cost; m.IsAttested(i) || i == 0 && m.Shielded {
			shielded += cost
		}
	}
	return float64(shielded) / float64(all)
}

// writeProtection says what a layout does and does not protect. docs/reference/threat-model.md has the measurement behind each line.
func writeProtection(w io.Writer, m *manifest.Manifest) {
	say := func(format string, args ...any) { console.Printf(w, "  - "+format+"\n", args...) }
	console.Printf(w, "\nWhat this layout protects ('simnet attack' measures each on your model):\n")
	say("%.0f%% of the compute is shielded: it runs only on your machines or in attested VMs.", 100*shieldedShare(m))
	if m.Attestation != nil {
		say("Whoever hosts an attested stage cannot read it, short of breaking the image, the processor or a side channel.")
	} else if m.Shielded {
		say("The embedding, the head and the first %d of %d layers stay with you. Holders who pool all the rest\n"+
			"    must train a stand-in for those.", m.Stages[0].Layers.Len(), m.Config.Layers)
	} else {
		say("No operator is invited to two stages. That is all: holders of every stage together have the model.")
	}
	say("Folders copied at different times do not fit together, but training can mend them.")
	console.Printf(w, "What it does not:\n")
	say("Whoever gets every stage, even years apart, has the model for about %d tokens of their own prompts at\n"+
		"    each, or for nothing if it was fine-tuned from a public model.", 2*m.Config.Width)
	if len(m.OpenStages()) > 0 {
		say("Open stages have no secrecy from someone who joins each of them.")
	}
	if m.Logprobs {
		say("Clients may read log-probabilities, from which they can work out the head.")
	}
	if m.IsAttested(0) {
		say("A holder of any stage that is not attested can learn to read most of a prompt, or of training data.")
	} else {
		say("Prompts and training data are not private: the entry sees them, and another holder can learn to\n    read most of them.")
	}
}
