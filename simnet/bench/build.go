package bench

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// LlamaName is the build to which the target for many sessions applies.
const LlamaName = "llama.cpp"

// A Build is llama.cpp or a fork of it, to be timed in turns with Gimbal.
type Build struct {
	Name, Folder string
	// Args are added to llama-bench's, and BatchedArgs to llama-batched-bench's.
	Args, BatchedArgs []string
}

// The folder may have spaces, and ends before the first word that looks like a flag.
var buildPattern = regexp.MustCompile(`^\s*([^=/\\]*[^=/\\\s])\s*=\s*(\S.*?)(\s+-\S.*)?\s*$`)

// ParseBuild reads "NAME=FOLDER ARGS", or "NAME=FOLDER ARGS -- BATCHED-ARGS" where the two programs spell them differently.
func ParseBuild(text string) (Build, error) {
	parts := buildPattern.FindStringSubmatch(text)
	if parts == nil {
		return Build{}, fmt.Errorf("--against %q is not NAME=FOLDER; write it as in --against 'ik_llama.cpp=ik/build -rtr 1 -- -rtr'", text)
	}
	args := strings.Fields(parts[3])
	b := Build{Name: parts[1], Folder: parts[2], Args: args, BatchedArgs: args}
	if at := slices.Index(args, "--"); at >= 0 {
		b.Args, b.BatchedArgs = args[:at], args[at+1:]
	}
	return b, nil
}

// findBuilds returns each build without a model file.
func findBuilds(ctx context.Context, builds []Build) (found []llama, err error) {
	for _, build := range builds {
		if slices.ContainsFunc(found, func(l llama) bool { return l.Name == build.Name }) {
			return nil, fmt.Errorf("two builds are named %s; give each its own name", build.Name)
		}
		l := llama{Build: build}
		if l.bin, err = filepath.Abs(build.Folder); err != nil {
			return nil, err
		}
		if !l.has(benchProgram) {
			l.bin = filepath.Join(l.bin, "bin")
		}
		if !l.has(benchProgram) {
			return nil, fmt.Errorf("there is no %s in %s; build it, and give --llama or --against the build folder", benchProgram, build.Folder)
		}
		help, err := l.command(ctx, benchProgram, "--help").CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%s's %s does not run: %w: %s", l.Name, benchProgram, err, tail(help))
		}
		l.older = slices.Contains(strings.Fields(string(help)), "-gp")
		found = append(found, l)
	}
	return found, nil
}

func (l llama) has(program string) bool {
	_, err := exec.LookPath(filepath.Join(l.bin, program))
	return err == nil
}

// having returns the builds that have a program, and a note that names the others.
func having(builds []llama, program string) (able []llama, note string) {
	var others []string
	for _, l := range builds {
		if l.has(program) {
			able = append(able, l)
		} else {
			others = append(others, l.Name)
		}
	}
	if others != nil {
		note = fmt.Sprintf("there is no %s in %s", program, strings.Join(others, " or "))
	}
	return able, note
}

// A rival is a side that Gimbal is compared with.
type rival struct {
	name, note string
	measure    side
}

// alone has each build do a job in one process.
func alone(builds []llama, j job) (rivals []rival) {
	for _, l := range builds {
		rivals = append(rivals, rival{name: l.Name, measure: func(ctx context.Context) (float64, error) {
			speeds, err := l.speeds(ctx, j, 1)
			if err != nil {
				return 0, err
			}
			return speeds[0], nil
		}})
	}
	return rivals
}

// race times our sides in turns with the rivals, and returns the samples of each.
func (b *bench) race(ctx context.Context, rounds int, rivals []rival, sides ...side) (ours, theirs [][]float64, err error) {
	count := len(sides)
	for _, r := range rivals {
		sides = append(sides, r.measure)
	}
	samples, err := b.inTurns(ctx, rounds, sides...)
	if err != nil {
		return nil, nil, err
	}
	return samples[:count], samples[count:], nil
}

// beside returns the figure once for each rival, with a target for each ratio unless bound is 0.
func (f Figure) beside(rivals []rival, samples [][]float64, bound float64) (figures []Figure) {
	if len(rivals) == 0 {
		return []Figure{f}
	}
	for i, r := range rivals {
		compared := f.against(r.name, samples[i])
		if compared.Note = joinNotes(f.Note, r.note); bound > 0 {
			compared = compared.atLeast(bound)
		}
		figures = append(figures, compared)
		f.Limit, f.Note = 0, ""
	}
	return figures
}

func joinNotes(notes ...string) string {
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
}
