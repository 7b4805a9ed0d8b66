package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/gimbal/gimbal/internal/model"
)

// llama runs llama.cpp's programs on one model file, with a thread for each core and otherwise their own defaults.
type llama struct {
	// bin is empty if there is no llama.cpp.
	bin, model string
	env        []string
	// watcher, unless nil, also gets what a program writes to standard error.
	watcher io.Writer
}

func findLlama(build string) (llama, error) {
	if build == "" {
		return llama{}, nil
	}
	build, err := filepath.Abs(build)
	if err != nil {
		return llama{}, err
	}
	for _, bin := range []string{build, filepath.Join(build, "bin")} {
		if _, err := exec.LookPath(filepath.Join(bin, "llama-bench")); err == nil {
			return llama{bin: bin}, nil
		}
	}
	return llama{}, fmt.Errorf("there is no llama-bench in %s; build llama.cpp's llama-bench, llama-batched-bench and ggml-rpc-server, and give --llama the build folder", build)
}

// llamaFor returns llama.cpp with its file in that format.
func (b *bench) llamaFor(ctx context.Context, quant model.Quant) (llama, error) {
	l := b.llama
	if l.model = b.GGUF[quant]; l.bin == "" || l.model != "" {
		return l, nil
	}
	l.model = filepath.Join(b.scratch, string(quant)+".gguf")
	if _, err := os.Stat(l.model); err == nil {
		return l, nil
	}
	out, m, err := b.publication(ctx, quant, false)
	if err != nil {
		return l, err
	}
	return l, joinShards(out, m, l.model)
}

func (l llama) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(l.bin, program), append(args, "-t", strconv.Itoa(runtime.GOMAXPROCS(0)))...)
	cmd.Env = append(os.Environ(), l.env...)
	return cmd
}

// run decodes the first line of JSON that a program prints.
func (l llama) run(ctx context.Context, result any, program string, args ...string) error {
	var stderr bytes.Buffer
	cmd := l.command(ctx, program, append([]string{"-m", l.model}, args...)...)
	if cmd.Stderr = &stderr; l.watcher != nil {
		cmd.Stderr = io.MultiWriter(&stderr, l.watcher)
	}
	output, err := cmd.Output()
	for line := range bytes.Lines(output) {
		if err == nil && json.Unmarshal(line, result) == nil {
			return nil
		}
	}
	const tail = 2000
	return errors.Join(err, fmt.Errorf("%s gave no result: %s", program, bytes.TrimSpace(stderr.Bytes()[max(stderr.Len()-tail, 0):])))
}

// A job is llama-bench's work: so many tokens prefilled or decoded, after so many of context.
type job struct{ prefill, decode, depth int }

// speeds runs llama-bench, which warms up first, and returns the tokens a second of each repetition.
func (l llama) speeds(ctx context.Context, j job, repetitions int, args ...string) ([]float64, error) {
	if !slices.Contains(args, "-ngl") {
		args = append(args, "-ngl", "0")
	}
	var result struct {
		Speeds []float64 `json:"samples_ts"`
	}
	err := l.run(ctx, &result, "llama-bench", append(args, "-p", strconv.Itoa(j.prefill), "-n", strconv.Itoa(j.decode),
		"-d", strconv.Itoa(j.depth), "-r", strconv.Itoa(repetitions), "-o", "jsonl")...)
	if err == nil && (len(result.Speeds) != repetitions || slices.Min(result.Speeds) <= 0) {
		err = fmt.Errorf("llama-bench gave speeds of %v for %d repetitions", result.Speeds, repetitions)
	}
	return result.Speeds, err
}

// alone is llama.cpp in one process.
func (l llama) alone(j job) side {
	if l.bin == "" {
		return nil
	}
	return func(ctx context.Context) (float64, error) {
		speeds, err := l.speeds(ctx, j, 1)
		if err != nil {
			return 0, err
		}
		return speeds[0], nil
	}
}

// batched is the total speed of decoding so many sequences at once.
func (l llama) batched(sequences, tokens int) side {
	if l.bin == "" {
		return nil
	}
	return func(ctx context.Context) (float64, error) {
		var result struct {
			Speed float64 `json:"speed_tg"`
		}
		err := l.run(ctx, &result, "llama-batched-bench", "-c", strconv.Itoa(sequences*(tokens+1)), "-ngl", "0",
			"-npp", "1", "-ntg", strconv.Itoa(tokens), "-npl", strconv.Itoa(sequences), "--output-format", "jsonl")
		if err == nil && result.Speed <= 0 {
			err = errors.New("llama-batched-bench gave no speed")
		}
		return result.Speed, err
	}
}
