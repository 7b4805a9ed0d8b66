package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/printable"
	"github.com/gimbal/gimbal/internal/publisher"
)

func writePublication(out io.Writer, o publisher.Options, m *manifest.Manifest) error {
	w := console.NewTable(out)
	console.Printf(w, "Published %s in %s as %s\n\nSTAGE\tLAYERS\tSIZE\tCUSTODY\tFOLDER\n", m.Name, m.Quant, m.CID)
	for i, stage := range m.Stages {
		custody := string(stage.Custody)
		if i == 0 && m.Shielded && !m.IsAttested(0) {
			custody = "shielded"
		}
		console.Printf(w, "%d\t%d-%d\t%s\t%s\t%s\n", i, stage.Layers.First, stage.Layers.End-1, printable.Size(stage.Shard.Bytes), custody, publisher.StageDir(o.Out, i))
	}
	writeFounders(w, m, len(o.Operators) > 0)
	if o.Recovery == "" {
		console.Printf(w, "There is no recovery file: if every holder of a stage is lost, you must publish again.\n")
	} else {
		console.Printf(w, "Move %s offline now. It replaces a lost stage, and with the shards it is the whole model.\n", o.Recovery)
		console.Printf(w, "Back up %s apart from it, since recovery needs both.\n", publisher.Dir(o.Out))
	}
	writeProtection(w, m)
	console.Printf(w, "\nNext:\n  peernode serve --dir %s\n  peernode invite --dir %[2]s --operator NAME\n  peernode invite --dir %[2]s --client\n",
		shellWord(o.Out), shellWord(publisher.Dir(o.Out)))
	return w.Flush()
}

// shellWord quotes a path for a command that the user may paste.
func shellWord(path string) string {
	if strings.ContainsFunc(path, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-+:,@", r)
	}) {
		return fmt.Sprintf("'%s'", strings.ReplaceAll(path, "'", `'\''`))
	}
	return path
}
