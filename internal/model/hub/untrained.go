package hub

import (
	"context"
	"errors"
	"os"

	"github.com/gimbal/gimbal/internal/model"
)

var errEnough = errors.New("only the weights are left")

// FetchUntrained is Fetch for a model's config and tokenizer. It downloads no weights, and the model need have none.
func FetchUntrained(ctx context.Context, nameOrFolder string, progress Progress) (dir string, err error) {
	return fetchUntrained(ctx, readSettings(os.Getenv), nameOrFolder, progress)
}

func fetchUntrained(ctx context.Context, s settings, typed string, progress Progress) (string, error) {
	var described string
	dir, err := fetch(ctx, s, typed, progress, func(dir string, _ model.Config) error {
		described = dir
		return errEnough
	})
	if errors.Is(err, errEnough) {
		return described, nil
	}
	return dir, err
}
