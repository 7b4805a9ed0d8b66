package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
)

func writePublication(out io.Writer, o publish.Options, m *manifest.Manifest) error {
	w := console.NewTable(out)
	if m.Untrained {
		writeBirth(w, o, m)
		return w.Flush()
	}
	console.Printf(w, "Published %s in %s as %s\n\nSTAGE\tLAYERS\tSIZE\tCUSTODY\tFOLDER\n", m.Name, m.Quant, m.CID)
	for i := range m.StagesAndSeats() {
		custody := string(m.Held(i).Custody)
		if i == 0 && m.Shielded && !m.IsAttested(0) {
			custody = "shielded"
		}
		console.Printf(w, "%s\t%s\t%s\t%s\t%s\n", strings.TrimPrefix(m.StageName(i), "stage "), layerSpan(storedLayers(m, i)),
			printable.Size(storedBytes(m, i)), custody, publish.FounderDir(o.Out, m.Description, i))
	}
	writeFounders(w, m, len(o.Operators) > 0)
	if o.Recovery == "" {
		console.Printf(w, "There is no recovery file: if every holder of a stage is lost, you must publish again.\n")
	} else {
		console.Printf(w, "Move %s offline now. It replaces a lost stage, and with the shards it is the whole model.\n", o.Recovery)
		console.Printf(w, "Back up %s apart from it, since recovery needs both.\n", publish.Dir(o.Out))
	}
	writeProtection(w, m)
	var seat string
	if len(m.Blind) > 0 {
		seat = " --seat a1"
	}
	console.Printf(w, "\nNext:\n  peernode serve --dir %s\n  peernode invite --dir %[2]s --operator NAME%[3]s\n  peernode invite --dir %[2]s --client\n",
		printable.ShellWord(o.Out), printable.ShellWord(publish.Dir(o.Out)), seat)
	return w.Flush()
}

// storedLayers are those whose matrices a stage has, or a seat has a share of.
func storedLayers(m *manifest.Manifest, stage int) model.Range {
	layers := m.Held(stage).Layers
	if stage == 0 {
		layers.End -= m.BlindLayers().Len()
	}
	return layers
}

// storedBytes is the size of a stage's shard, or of a seat's share.
func storedBytes(m *manifest.Manifest, stage int) int64 {
	if m.InRing(stage) {
		return m.Stages[stage].Shard.Bytes
	}
	layout, err := blind.NewLayout(m.Config, m.Held(stage).Layers)
	if err != nil { // No such share can have been dealt.
		return 0
	}
	return layout.Bytes()
}

func layerSpan(layers model.Range) string {
	if layers.Len() == 0 {
		return "none"
	}
	return fmt.Sprintf("%d-%d", layers.First, layers.End-1)
}
