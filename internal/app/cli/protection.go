package cli

import (
	"io"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// writeFounders says what to do with the founding folders.
func writeFounders(w io.Writer, m *manifest.Manifest, named bool) {
	if len(m.Blind) > 0 {
		console.Printf(w, "\nAny two seat folders of one blind stage are its weights, for good, so back none of them up.\nAll the folders together are the whole model. ")
	} else {
		console.Printf(w, "\nThe stage folders together are the whole model. ")
	}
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
		if all += stage.Layers.Cost(m.Config); m.IsAttested(i) || i == 0 && m.Shielded {
			shielded += storedLayers(m, i).Cost(m.Config)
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
	}
	if len(m.Blind) > 0 {
		writeBlindProtection(w, m, say)
		return
	}
	if m.Attestation == nil && m.Shielded {
		say("The embedding, the head and the first %d of %d layers stay with you. Holders who pool all the rest\n"+
			"    must train a stand-in for those.", m.Stages[0].Layers.Len(), m.Config.Layers)
	} else if m.Attestation == nil {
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

func writeBlindProtection(w io.Writer, m *manifest.Manifest, say func(string, ...any)) {
	var readable []string
	for stage := 1; m.InRing(stage); stage++ {
		if layers := m.Stages[stage].Layers; !m.IsAttested(stage) {
			for ; m.InRing(stage+1) && !m.IsAttested(stage+1); stage++ {
				layers.End = m.Stages[stage+1].Layers.End
			}
			readable = append(readable, layerSpan(layers))
		}
	}
	say("Layers %s are blind. A seat's holders store and receive only random numbers, whatever prompts or\n"+
		"    public models they have, and the entry checks each of their products.", layerSpan(m.BlindLayers()))
	say("Shares of two seats are useless together if a refresh lies between them that neither holder saw.")
	if len(readable) == 0 {
		say("No operator but the entry's sees a prompt, an answer or training data. Seats see only counts and timing.")
	}
	console.Printf(w, "What it does not:\n")
	if len(readable) > 0 {
		say("Layers %s are not blind. Their holders can read most of every prompt, and with a public base\n"+
			"    model they can take those layers home.", english.WordSeries(readable, "and"))
	}
	say("Operators who hold two seats of one blind stage at the same time can pool its weights and read prompts.")
	say("Whoever controls an entry has everything. Any client can train a model of its own on the answers.")
	if m.Logprobs {
		say("Clients may read log-probabilities, from which they can work out the head.")
	}
	var largest int64
	for stage := len(m.Stages); m.HasStage(stage); stage++ {
		largest = max(largest, storedBytes(m, stage))
	}
	trips := time.Duration(len(m.Config.Sites(m.BlindLayers())))
	console.Printf(w, "What it costs:\n")
	say("A token takes %d round trips from the entry to the seats: %v on the wire at 1 ms each, and %v at 25 ms.",
		trips, trips*time.Millisecond, trips*25*time.Millisecond)
	say("A seat's holder reads up to %s of memory for a token, and needs twice that on disk to refresh.", printable.Size(largest))
	say("A client pays %d credits for a token, and its holders earn %d.", m.Prices.Token, m.Prices.LayerToken*uint64(m.Config.Layers-storedLayers(m, 0).Len()+(manifest.Seats-1)*m.BlindLayers().Len()))
}
