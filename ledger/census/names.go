package census

import (
	"context"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger/record"
)

// Names are operators' names, by peer ID. One that is empty is known to have none.
type Names map[string]string

func readLearnt(dir folder.Dir) Names {
	var names Names
	if dir.Read(folder.Names, &names) != nil || names == nil { // They are asked for again.
		return Names{}
	}
	return names
}

// ReadNames returns the names that a folder knows: every member's in an entry, and elsewhere the holders'.
func ReadNames(dir folder.Dir, m *manifest.Manifest) Names {
	names := readLearnt(dir)
	roll, _ := ReadRoll(dir, m) // IDs alone will do.
	for id, member := range roll.members {
		names[id.String()] = roll.operatorOf(member)
	}
	return names
}

// LearnNames asks an entry for the names of the contributors that a holder's or a client's folder lacks, and reports whether any are still lacking.
func LearnNames(ctx context.Context, h host.Host, dir folder.Dir, entry peer.ID, contributions []record.Contribution) (lacking bool) {
	names := readLearnt(dir)
	var wanted []peer.ID
	for _, c := range contributions {
		if _, known := names[c.Peer.String()]; !known && len(wanted) < pageRows {
			wanted = append(wanted, c.Peer)
		}
	}
	if len(wanted) == 0 {
		return false
	}
	told, _ := namesCall.Do(ctx, h, entry, wanted) // A later call asks again.
	before := len(names)
	for _, id := range wanted {
		if name, ok := told[id.String()]; ok {
			names[id.String()] = printable.Line(name)
		}
	}
	return len(names) == before || dir.Write(folder.Names, names) != nil || len(names)-before < len(wanted)
}
