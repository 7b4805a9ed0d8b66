package engine

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/edsrzf/mmap-go"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// Read checks each of the shard's tensors against the model, and lends them to use.
func (s Shard) Read(use func(map[string]gguf.Tensor) error) error {
	path, c, layers, quant := s.Path, s.Config, s.Layers, s.Quant
	if err := errors.Join(c.Validate(), layers.Validate(c)); err != nil {
		return err
	}
	data, err := mapFile(path)
	if err != nil {
		return fmt.Errorf("shard %s: %w", path, err)
	}
	defer func() { _ = data.Unmap() }()
	file, err := gguf.Parse(data)
	if err != nil {
		return fmt.Errorf("shard %s: %w: fetch or publish it again", path, err)
	}
	if err := checkShard(file.Tensors, s.Tensors(), quant); err != nil {
		return fmt.Errorf("shard %s: %w: it is not the %s shard of this model's layers %d to %d", path, err, quant, layers.First, layers.End-1)
	}
	return use(file.Tensors)
}

func mapFile(path string) (mmap.MMap, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	if info, err := f.Stat(); err == nil && info.Size() == 0 {
		return nil, errors.New("the file is empty: fetch or publish it again")
	}
	return mmap.Map(f, mmap.RDONLY, 0)
}

func checkShard(file map[string]gguf.Tensor, tensors []model.Tensor, quant model.Quant) error {
	unread := maps.Clone(file)
	for _, t := range tensors {
		got, found := unread[t.Name]
		delete(unread, t.Name)
		want := t.Info(quant)
		if want.Type == gguf.Q4_0 && got.Type == gguf.Q8_0 { // A q4_0 shard may keep any matrix in q8_0.
			want.Type = gguf.Q8_0
		}
		switch {
		case !found:
			return fmt.Errorf("tensor %q is missing", t.Name)
		case got.Info != want:
			return fmt.Errorf("tensor %q is %d x %d in %v, not %d x %d in %v", t.Name, got.Rows, got.Cols, got.Type, want.Rows, want.Cols, want.Type)
		case t.Role == model.FoldedNorm && slices.ContainsFunc(floats(got), func(scale float32) bool { return scale != 1 }):
			return fmt.Errorf("tensor %q has scales other than 1", t.Name) // No engine applies them.
		}
	}
	if len(unread) > 0 {
		return fmt.Errorf("tensor %q has no place in the model", slices.Min(slices.Collect(maps.Keys(unread))))
	}
	return nil
}
