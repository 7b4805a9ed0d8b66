package bench

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/gguf"
	"github.com/gimbal/gimbal/internal/publish"
)

// joinShards writes every stage's layers into one GGUF file for llama.cpp: the same tensors, in the same formats.
// Without the bridges it talks nonsense, which takes just as long.
func joinShards(out string, m *manifest.Manifest, path string) error {
	var metadata gguf.Metadata
	tensors := map[string]gguf.Tensor{}
	for number, stage := range m.Stages {
		data, err := os.ReadFile(folder.Dir(publish.StageDir(out, number)).Path(folder.Shard))
		if err != nil {
			return err
		}
		shard, err := gguf.Parse(data)
		if err != nil {
			return err
		}
		if number == 0 {
			metadata = shard.Metadata
			metadata[fmt.Sprint(metadata["general.architecture"], ".block_count")] = uint32(m.Config.Layers)
		}
		for name, tensor := range shard.Tensors {
			var layer int
			var rest string
			if _, err := fmt.Sscanf(name, "blk.%d.%s", &layer, &rest); err == nil {
				tensor.Name = fmt.Sprintf("blk.%d.%s", stage.Layers.First+layer, rest)
			} else if number > 0 || strings.HasPrefix(name, "gimbal.") {
				continue
			}
			tensors[tensor.Name] = tensor
		}
	}
	return writeGGUF(path, metadata, tensors)
}

func writeGGUF(path string, metadata gguf.Metadata, tensors map[string]gguf.Tensor) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Sync(), file.Close()) }()
	var infos []gguf.Info
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		infos = append(infos, tensors[name].Info)
	}
	buffered := bufio.NewWriter(file)
	w, err := gguf.NewWriter(buffered, metadata, infos)
	if err != nil {
		return err
	}
	for _, info := range infos {
		if _, err := w.Write(tensors[info.Name].Data); err != nil {
			return err
		}
	}
	return errors.Join(w.Close(), buffered.Flush())
}
