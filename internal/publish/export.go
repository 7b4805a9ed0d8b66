package publish

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/peft"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/transform"
)

// An Export says which version to take out of the ring, and where to put it.
type Export struct {
	Version, Out string
	// Recovery is empty for the file that is beside the publisher's folder.
	Recovery string
	// Model overrides where the published weights are. They are read only if the folder lacks their norms.
	Model    string
	Progress Progress
}

// Exported is what was written.
type Exported struct {
	versions.Version
	// Base is the model that the adapter fits.
	Base string
}

// Export writes a tuned version as a PEFT adapter of the original model. It opens the pieces' sealed copies, and needs the bases
// too, so only the recovery file can do it. It needs no peer if the folder has kept the copies.
func (p *Publisher) Export(ctx context.Context, e Export) (result Exported, err error) {
	if p.Manifest.Untrained {
		return result, fmt.Errorf("%w. Its versions fit no model outside the ring, so ask them there, with `peernode chat --model NAME`", errBorn)
	}
	if err := mustBeNew([]string{filepath.Join(e.Out, peft.ConfigFile)}, "--out"); err != nil {
		return result, err
	}
	seed, err := p.loadSeed(e.Recovery)
	if err != nil {
		return result, err
	}
	defer clear(seed[:])
	holders, _ := p.survey(ctx) // The folder may have all that is needed.
	vault, err := p.openVault(ctx, seed, holders, Recovery{})
	if err != nil {
		return result, err
	}
	if result.Version, err = vault.named(e.Version); err != nil {
		return result, err
	}
	tuned, err := p.recipeOf(result.Weights)
	if err != nil {
		return result, err
	}
	d := tuned.Manifest.Description
	result.Base = cmp.Or(e.Model, tuned.source)
	norms, err := p.loadNorms(ctx, d, result.Base, seed, e.Progress)
	if err != nil {
		return result, err
	}
	adapter := peft.Adapter{Config: d.Config, Base: result.Base, Rank: result.Rank, Matrices: map[string]peft.Factors{}, Norms: train.NormScales{}}
	for stage, content := range result.Pieces {
		piece, err := vault.fetch(ctx, stage, content)
		if err != nil {
			return result, err
		}
		basis := haar.New(transform.BasisSeed(*seed, stage), d.Config.Width)
		err = train.Unfold(&adapter, piece, d.Stages[stage].Layers, basis, norms)
		if basis.Erase(); err != nil {
			return result, fmt.Errorf("stage %d of version %s: %w", stage, result.Name, err)
		}
	}
	return result, adapter.Write(e.Out)
}

func (v *vault) named(name string) (versions.Version, error) {
	version, _ := v.catalogue.Named(versions.Clean(name))
	if !version.Removed() {
		return version, nil
	}
	if len(v.keepers) == 0 {
		return version, fmt.Errorf("this folder knows no version named %.80q, and %w", name, errNoPeer)
	}
	var names []string
	for _, stored := range v.catalogue.Stored() {
		names = append(names, stored.Name)
	}
	return version, fmt.Errorf("there is no tuned version named %.80q; the ring has %s", name, cmp.Or(strings.Join(names, ", "), "none yet"))
}

// fetch returns a piece from a sound sealed copy. If there is none, it has the stage's holders seal new ones.
func (v *vault) fetch(ctx context.Context, stage int, piece manifest.Content) ([]byte, error) {
	if err := os.MkdirAll(v.dir.Path(folder.Sealed), 0o700); err != nil {
		return nil, err
	}
	data, _, err := v.open(ctx, stage, piece)
	for holders := v.keepers; data == nil && err == nil && len(holders) > 0; holders = holders[1:] {
		if holders[0].Stage != stage {
			continue
		}
		if _, failure := versions.SealPiece(ctx, v.host, holders[0].Member, piece); failure == nil {
			data, _, err = v.open(ctx, stage, piece)
		}
	}
	if err = cmp.Or(err, ctx.Err()); data == nil && err == nil {
		err = fmt.Errorf("no peer that answers has a sound sealed copy of stage %d's piece; start an entry or a holder of that stage, and name it with --peer if it has moved", stage)
	}
	return data, err
}
