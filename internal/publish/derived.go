package publish

import (
	"context"
	"errors"
	"fmt"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/model/lineage"
)

// ErrDerived marks a model whose ordinary stages would give away what makes it its own. The caller adds the remedy.
var ErrDerived = errors.New("with the base model, the holder of an ordinary stage can undo its secret basis, keep that stage's part of the fine-tune, and read most of every prompt")

// CheckDerived returns ErrDerived for a model that is not public and names a base model, or may. It fetches no weights.
// If blind stages are no remedy, the error is also a model.ErrBlindMixture.
func CheckDerived(ctx context.Context, nameOrFolder string) error {
	origin, err := hub.Inspect(ctx, nameOrFolder, lineage.ConfigFile, lineage.CardFile, lineage.AdapterFile)
	if err != nil || origin.Access == hub.Public {
		return err
	}
	if err = checkLineage(origin); errors.Is(err, ErrDerived) && isMixture(origin.Path) {
		return fmt.Errorf("%w. And %w", err, model.ErrBlindMixture)
	}
	return err
}

// isMixture takes a folder, which may lack the weights, or a GGUF file. Publishing will report a model that cannot be read.
func isMixture(path string) bool {
	config, _ := model.ReadConfig(path)
	if checkpoint, err := model.Open(path); err == nil {
		config, _ = checkpoint.Config, checkpoint.Close()
	}
	return config.IsMixture()
}

func checkLineage(origin hub.Origin) error {
	base, err := lineage.Read(origin.Path, origin.Name)
	switch {
	case errors.Is(err, lineage.ErrUnreadable):
		return fmt.Errorf("%w. If the model has a base, then %w", err, ErrDerived)
	case err != nil || base.Name == "":
		return err
	}
	whose := map[hub.Access]string{
		hub.OnDisk:   "this local model",
		hub.Private:  "this private model",
		hub.Unstated: "the hub could not be asked whether this model is public, and it",
	}[origin.Access]
	return fmt.Errorf("%s was made from %.200s, according to %s; %w", whose, printable.Line(base.Name), base.Where, ErrDerived)
}
