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
	"strings"

	"github.com/gimbal/gimbal/internal/model"
)

const (
	benchProgram   = "llama-bench"
	batchedProgram = "llama-batched-bench"
	serverProgram  = "ggml-rpc-server"
)

// llama runs a build's programs on one model file, with a thread for each core and otherwise their own defaults.
type llama struct {
	Build
	bin, model string
	// older is a llama-bench like ik_llama.cpp's, which has -gp in place of -d, and warms up on a single token.
	older bool
	env   []string
	// watcher, unless nil, also gets what a program writes to standard error.
	watcher io.Writer
}

// buildsFor returns the builds, each with a file in that format.
func (b *bench) buildsFor(ctx context.Context, quant model.Quant) ([]llama, error) {
	if len(b.builds) == 0 {
		return nil, nil
	}
	file := b.GGUF[quant]
	if file == "" {
		file = filepath.Join(b.scratch, string(quant)+".gguf")
		if _, err := os.Stat(file); err != nil {
			out, m, err := b.publication(ctx, setup{quant: quant})
			if err != nil {
				return nil, err
			}
			if err := joinShards(out, m, file); err != nil {
				return nil, err
			}
		}
	}
	builds := slices.Clone(b.builds)
	for i := range builds {
		builds[i].model = file
	}
	return builds, nil
}

func (l llama) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(l.bin, program), append(args, "-t", strconv.Itoa(runtime.GOMAXPROCS(0)))...)
	cmd.Env = append(os.Environ(), l.env...)
	return cmd
}

// run has read take the result from a program's output, or say that there is none.
func (l llama) run(ctx context.Context, read func(stdout, stderr []byte) bool, program string, args ...string) (err error) {
	file, err := filepath.Abs(l.model)
	if err != nil {
		return err
	}
	cmd := l.command(ctx, program, append([]string{"-m", file}, args...)...)
	if cmd.Dir, err = os.MkdirTemp("", "gimbal-bench-"); err != nil { // Some forks leave a log where they run.
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(cmd.Dir)) }()
	var stderr bytes.Buffer
	if cmd.Stderr = &stderr; l.watcher != nil {
		cmd.Stderr = io.MultiWriter(&stderr, l.watcher)
	}
	stdout, err := cmd.Output()
	if err == nil && read(stdout, stderr.Bytes()) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("%s's %s gave no result with %s: %s", l.Name, program, strings.Join(args, " "), tail(stderr.Bytes())))
}

func tail(output []byte) []byte { return bytes.TrimSpace(output[max(len(output)-2000, 0):]) }

// A job is llama-bench's work: so many tokens prefilled or decoded, after so many of context.
type job struct{ prefill, decode, depth int }

// speeds runs llama-bench, and returns the tokens a second of each repetition after a warm-up.
// An older one would prefill the context again for each, so it does a job that has context only once.
func (l llama) speeds(ctx context.Context, j job, repetitions int, args ...string) ([]float64, error) {
	if args = slices.Concat(args, l.Args); !slices.Contains(args, "-ngl") {
		args = append(args, "-ngl", "0")
	}
	warmUps := 0
	switch {
	case l.older && j.depth > 0:
		args, j, repetitions = append(args, "-gp", fmt.Sprintf("%d,%d", j.depth, j.decode)), job{}, 1
	case j.depth > 0:
		args = append(args, "-d", strconv.Itoa(j.depth))
	case l.older && j.prefill > 0:
		warmUps = 1
	}
	var results []struct {
		Speeds []float64 `json:"samples_ts"`
	}
	err := l.run(ctx, func(stdout, _ []byte) bool {
		// Some forks print a line or two about the model inside the list.
		first, last := bytes.Index(stdout, []byte("{\n")), bytes.LastIndexByte(stdout, ']')
		return first >= 0 && last > first && json.Unmarshal(append([]byte{'['}, stdout[first:last+1]...), &results) == nil &&
			len(results) == 1 && len(results[0].Speeds) == warmUps+repetitions && slices.Min(results[0].Speeds) > 0
	}, benchProgram, append(args, "-p", strconv.Itoa(j.prefill), "-n", strconv.Itoa(j.decode), "-r", strconv.Itoa(warmUps+repetitions), "-o", "json")...)
	if err != nil {
		return nil, err
	}
	return results[0].Speeds[warmUps:], nil
}

// batched is the total speed of decoding so many sequences at once.
func (l llama) batched(sequences, tokens int) side {
	return func(ctx context.Context) (speed float64, err error) {
		err = l.run(ctx, func(stdout, stderr []byte) bool {
			speed = tableCell(string(stdout)+string(stderr), "S_TG t/s")
			return speed > 0
		}, batchedProgram, slices.Concat([]string{"-c", strconv.Itoa(sequences * (tokens + 1)), "-ngl", "0",
			"-npp", "1", "-ntg", strconv.Itoa(tokens), "-npl", strconv.Itoa(sequences)}, l.BatchedArgs)...)
		return speed, err
	}
}

// tableCell returns the first number under a heading in a Markdown table, the one form that every fork prints, or else 0.
func tableCell(output, heading string) float64 {
	column := -1
	for line := range strings.Lines(output) {
		cells := strings.Split(line, "|")
		if column < 0 {
			column = slices.IndexFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) == heading })
		} else if column < len(cells) {
			if value, err := strconv.ParseFloat(strings.TrimSpace(cells[column]), 64); err == nil {
				return value
			}
		}
	}
	return 0
}
