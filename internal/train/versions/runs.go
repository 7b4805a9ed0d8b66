package versions

import (
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	maxOwnRuns = 8
	maxRuns    = 64
	runLife    = 7 * 24 * time.Hour
)

// A Run names one training. It includes the tuner, so that none can touch another's.
type Run struct {
	Tuner peer.ID `json:"tuner"`
	ID    string  `json:"id"`
}

// A Claim says for which run a piece is held.
type Claim struct {
	Run Run `json:"run"`
	// Keep is the piece of the run's last whole checkpoint, which the new one may yet fail to replace. Its others go.
	Keep cid.Cid `json:"keep,omitzero"`
}

// Validate checks what a stranger gave.
func (r Run) Validate() error {
	if r.Tuner == "" || r.ID == "" || len(r.ID) > 64 {
		return wire.Refuse(wire.Invalid, "a run has a tuner, and a name of up to 64 bytes")
	}
	return nil
}

type held struct {
	Run
	Pieces  []manifest.Content `json:"pieces"`
	Touched time.Time          `json:"touched"`
}

// runs is oldest first.
type runs []held

// with makes room, if need be, by dropping the tuner's own oldest run. It never drops another's.
func (r runs) with(claim Claim, piece manifest.Content, now time.Time) (runs, error) {
	next := held{Run: claim.Run, Pieces: []manifest.Content{piece}, Touched: now.UTC()}
	var all runs
	for _, h := range r {
		if h.Run != claim.Run {
			all = append(all, h)
		} else if at := slices.IndexFunc(h.Pieces, func(p manifest.Content) bool { return p.CID == claim.Keep && p.CID != piece.CID }); at >= 0 {
			next.Pieces = append(next.Pieces, h.Pieces[at])
		}
	}
	isOwn := func(h held) bool { return h.Tuner == claim.Run.Tuner }
	own := len(all) - len(slices.DeleteFunc(slices.Clone(all), isOwn))
	if own >= maxOwnRuns || len(all) >= maxRuns {
		oldest := slices.IndexFunc(all, isOwn)
		if oldest < 0 {
			return nil, wire.Refuse(wire.Unavailable, "a holder already keeps the checkpoints of %d other runs; tune when one has finished, or has been idle for a week", maxRuns)
		}
		all = slices.Delete(all, oldest, oldest+1)
	}
	return append(all, next), nil
}

// unfinished leaves out those that have expired or become versions.
func (r runs) unfinished(stored []Version, now time.Time) runs {
	return slices.DeleteFunc(slices.Clone(r), func(h held) bool {
		return now.Sub(h.Touched) > runLife || slices.ContainsFunc(stored, func(v Version) bool { return h.Run == Run{v.Tuner.ID, v.Run} })
	})
}
