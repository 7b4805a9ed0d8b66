package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
)

func writePublication(out io.Writer, o publish.Options, m *manifest.Manifest) error {
	w := console.NewTable(out)
	console.Printf(w, "Published %s in %s as %s\n\nSTAGE\tLAYERS\tSIZE\tCUSTODY\tFOLDER\n", m.Name, m.Quant, m.CID)
	for i, stage := range m.Stages {
		custody := string(stage.Custody)
		if i == 0 && m.Shielded && !m.IsAttested(0) {
			custody = "shielded"
		}
		console.Printf(w, "%d\t%d-%d\t%s\t%s\t%s\n", i, stage.Layers.First, stage.Layers.End-1, printable.Size(stage.Shard.Bytes), custody, publish.StageDir(o.Out, i))
	}
	writeFounders(w, m, len(o.Operators) > 0)
	if o.Recovery == "" {
		console.Printf(w, "There is no recovery file: if every holder of a stage is lost, you must publish again.\n")
	} else {
		console.Printf(w, "Move %s offline now. It replaces a lost stage, and with the shards it is the whole model.\n", o.Recovery)
		console.Printf(w, "Back up %s apart from it, since recovery needs both.\n", publish.Dir(o.Out))
	}
	writeProtection(w, m)
	console.Printf(w, "\nNext:\n  peernode serve --dir %s\n  peernode invite --dir %[2]s --operator NAME\n  peernode invite --dir %[2]s --client\n",
		shellWord(o.Out), shellWord(publish.Dir(o.Out)))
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
