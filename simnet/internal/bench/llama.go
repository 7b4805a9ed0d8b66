package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/gguf"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/publisher"
)

// FindLlamaBench takes the program, or llama.cpp's build folder.
func FindLlamaBench(path string) (string, error) {
	for _, candidate := range []string{path, filepath.Join(path, "llama-bench"), filepath.Join(path, "bin", "llama-bench")} {
		if absolute, err := filepath.Abs(candidate); err == nil {
			if found, err := exec.LookPath(absolute); err == nil {
				return found, nil
			}
		}
	}
	return "", fmt.Errorf("there is no llama-bench at %s; build llama.cpp's llama-bench target, and give the program or the build folder", path)
}

// JoinShards writes every stage's layers into one GGUF file for llama.cpp: the same tensors, in the same formats.
// Without the bridges it talks nonsense, which takes just as long.
func JoinShards(out string, m *manifest.Manifest, path string) error {
	var metadata gguf.Metadata
	tensors := map[string]gguf.Tensor{}
	for number, stage := range m.Stages {
		data, err := os.ReadFile(folder.Dir(publisher.StageDir(out, number)).Path(folder.Shard))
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

// Llama runs llama-bench once, after its own warm-up, with a thread for each core.
func Llama(ctx context.Context, program, model string, work Work) (Speeds, error) {
	cmd := exec.CommandContext(ctx, program, "-m", model, "-p", strconv.Itoa(work.Prefill), "-n", strconv.Itoa(work.Decode),
		"-t", strconv.Itoa(runtime.GOMAXPROCS(0)), "-ngl", "0", "-r", "1", "-o", "json")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	var tests []struct {
		Prompt int     `json:"n_prompt"`
		Speed  float64 `json:"avg_ts"`
	}
	if err == nil {
		err = json.Unmarshal(output, &tests)
	}
	var speeds Speeds
	for _, test := range tests {
		if test.Prompt > 0 {
			speeds.Prefill = test.Speed
		} else {
			speeds.Decode = test.Speed
		}
	}
	if err != nil || speeds.Prefill <= 0 || speeds.Decode <= 0 {
		return speeds, errors.Join(fmt.Errorf("llama-bench gave no result: %s", bytes.TrimSpace(stderr.Bytes())), err)
	}
	return speeds, nil
}
