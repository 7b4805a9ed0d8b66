package revision

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/signed"
)

// MaxSigners bounds the holders of one stage whose signatures a release keeps.
const MaxSigners = 4

// A Cut is a holder's word that a shard is its stage's checkpoint at the end of a round.
type Cut struct {
	Model cid.Cid `json:"model"`
	Stage int     `json:"stage"`
	Round int     `json:"round"`
	Shard cid.Cid `json:"shard"`
}

// Domain implements signed.Statement.
func (Cut) Domain() string { return "gimbal/cut/1" }

// A Release says that a revision's weights were trained in the ring, so that no file outside it can make them again.
type Release struct {
	Round int                 `json:"round"`
	Cuts  []signed.Value[Cut] `json:"cuts"`
	// From is the published weights that the training began from.
	From Weights `json:"from,omitempty"`
}

// IsDraft reports whether the revision is only for taking a release's canary. It is never put in force: the release takes its number.
func (r *Revision) IsDraft() bool { return r.Manifest.HasWeights() && !r.Manifest.Serves() }

func (d Description) checkRelease() error {
	if len(d.Release.Cuts) > MaxSigners*len(d.Shards) {
		return errors.New("it has too many signatures")
	}
	signedFor := make([]bool, len(d.Shards))
	for _, value := range d.Release.Cuts {
		cut, err := value.Open(value.Signer)
		if err != nil {
			return err
		}
		if cut.Stage < 0 || cut.Stage >= len(d.Shards) || cut != (Cut{d.Model, cut.Stage, d.Release.Round, d.Shards[cut.Stage].CID}) {
			return errors.New("a holder's signature is for another shard")
		}
		signedFor[cut.Stage] = true
	}
	if stage := slices.Index(signedFor, false); stage >= 0 {
		return fmt.Errorf("no holder has signed the shard of stage %d", stage)
	}
	return nil
}

// TrainedFrom names the published weights from which training under this revision began, or would begin.
func (r *Revision) TrainedFrom() Weights {
	if r.Release != nil {
		return r.Release.From
	}
	return r.Weights
}
