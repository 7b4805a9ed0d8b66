package cli

import (
	"io"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/replica"
)

// writeBirth is writePublication for a model that has no weights. docs/reference/threat-model.md has the reasons.
func writeBirth(w io.Writer, o publish.Options, m *manifest.Manifest) {
	console.Printf(w, "Published %s, untrained, as %s\n\nSTAGE\tLAYERS\tWEIGHTS\tCUSTODY\tFOUNDER\n", m.Name, m.CID)
	for i, stage := range m.Stages {
		founder := "the first to join"
		if i == 0 {
			founder = publish.StageDir(o.Out, 0)
		}
		size := replica.Size(train.Place{Config: m.Config, Layers: stage.Layers, Number: i, Stages: len(m.Stages)})
		console.Printf(w, "%d\t%s\t%d\t%s\t%s\n", i, layerSpan(stage.Layers), size, stage.Custody, founder)
	}
	say := func(text string) { console.Printf(w, "  - %s\n", text) }
	console.Printf(w, "\nEach founder draws its stage's weights, and gives them only to keys that the stage's holders approve.\n")
	say("There is no recovery file: a stage that loses every holder ends the model, so give each three or more.")
	say("The entry sees all the training data, has the embedding, the head and its own layers, and can train\n    a model of its own on the ring's answers.")
	if len(m.OpenStages()) > 0 {
		say("Open stages need no approval, so anyone can take their weights, and so can you.")
	}
	dir := printable.ShellWord(publish.Dir(o.Out))
	console.Printf(w, "\nNext:\n  peernode serve --dir %s\n", printable.ShellWord(o.Out))
	for i := 1; i < len(m.Stages); i++ {
		console.Printf(w, "  peernode invite --dir %s --stage %d --operator NAME\n", dir, i)
	}
	console.Printf(w, "  peernode train --dir %s --data FILE --tokens N\n", dir)
}
