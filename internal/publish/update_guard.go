package publish

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/hub"
)

// hasReadableStage reports whether anyone but the publisher may hold weights that are neither blind nor in a VM.
func hasReadableStage(m *manifest.Manifest) bool {
	for stage := range m.Stages {
		if !m.IsAttested(stage) && (stage > 0 || !m.Shielded) {
			return true
		}
	}
	return false
}

func (u *updating) checkDerived(ctx context.Context) error {
	if u.Model == "" || u.Rollback != nil || u.AllowDerived || !hasReadableStage(u.Manifest) {
		return nil
	}
	err := CheckDerived(ctx, u.Model)
	if err == nil {
		err = u.checkBasesAreSecret(ctx)
	}
	if errors.Is(err, ErrDerived) || errors.Is(err, errBasesKnown) {
		safe := "--blind all"
		if u.Manifest.Config.IsMixture() {
			safe = "--blind none, and every stage after the entry --attested"
		}
		return fmt.Errorf("%w.\nAn update keeps the stages as they are. Add --allow-derived if the model is public anyway or you trust every operator, "+
			"or else publish it anew with %s", err, safe)
	}
	return err
}

var errBasesKnown = errors.New("a holder who has compared its shard with that knows its secret basis, and so could take its stage of this model home")

// checkBasesAreSecret stops a model that is not public from following one that is, whether or not they are related.
func (u *updating) checkBasesAreSecret(ctx context.Context) error {
	all, err := u.history()
	if err != nil {
		return err
	}
	if origin, err := hub.Inspect(ctx, u.Model); err != nil || origin.Access == hub.Public {
		return err
	}
	for _, made := range all {
		if made.source == "" || made.source == u.Model || filepath.IsAbs(made.source) {
			continue
		}
		if origin, err := hub.Inspect(ctx, made.source); err != nil || origin.Access != hub.Private { // One that cannot be asked about may be public.
			return fmt.Errorf("this model is not known to be public, and revision %d was %s, from the hub; %w", made.Number, made.source, errBasesKnown)
		}
	}
	return nil
}
