package hub

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

// FetchConfig takes what Fetch takes, or a config.json under any name, and downloads nothing but the config.
// The error is a Rejection if the model is not supported.
func FetchConfig(ctx context.Context, nameOrPath string) (model.Config, error) {
	return fetchConfig(ctx, readSettings(os.Getenv), nameOrPath)
}

func fetchConfig(ctx context.Context, s settings, typed string) (model.Config, error) {
	if path, ok := Local(typed); ok && strings.EqualFold(filepath.Ext(path), ".json") {
		return rejected(model.ReadConfigFile(path))
	}
	m, path, err := s.locate(typed)
	if err != nil {
		return model.Config{}, err
	}
	if path == "" {
		path, _ = newCache(s.cache, m).find()
	}
	if path == "" && s.offline {
		return model.Config{}, s.notCached(m)
	}
	if path == "" {
		err = withJob(ctx, s, m, func(string, int64, int64) {}, func(j job) error {
			if err := j.start(ctx); err != nil {
				return err
			}
			path = j.snapshot()
			return j.require(ctx, configFile)
		})
		if err != nil {
			return model.Config{}, err
		}
	}
	if exists(filepath.Join(path, configFile)) {
		return rejected(model.ReadConfig(path))
	}
	file, err := model.Open(path) // It reads a GGUF file's header, and no weights.
	if err != nil {
		return rejected(model.Config{}, err)
	}
	return file.Config, file.Close()
}

func rejected(c model.Config, err error) (model.Config, error) {
	if err != nil {
		return c, Rejection{err}
	}
	return c, nil
}
