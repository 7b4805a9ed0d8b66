package cli

import (
	"io"

	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/internal/manifest"
)

// writeProtection says what a layout does and does not protect. docs/threat-model.md has the measurement behind each line.
func writeProtection(w io.Writer, m *manifest.Manifest) {
	say := func(format string, args ...any) { console.Printf(w, "  - "+format+"\n", args...) }
	console.Printf(w, "\nWhat this layout protects ('simnet attack' measures each on your model):\n")
	if m.Shielded {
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
	say("Prompts are not private: the entry sees them, and another holder can learn to read most of them.")
}
