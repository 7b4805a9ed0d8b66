package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/methods"
)

type results struct {
	attacks []*attack.Result
	paper   *PaperReport
	// skipped says why each attack that could not run did not.
	skipped []string
}

// gatherResults reads the files, or if there are none, runs the named attacks.
func gatherResults(ctx context.Context, o Options, names []string) (r results, err error) {
	for _, file := range o.Results {
		if err := r.read(file); err != nil {
			return r, err
		}
	}
	if len(o.Results) == 0 {
		err = r.run(ctx, o, names)
	}
	table := methods.Names()
	slices.SortStableFunc(r.attacks, func(a, b *attack.Result) int { return slices.Index(table, a.Attack) - slices.Index(table, b.Attack) })
	return r, err
}

func (r *results) read(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	data = bom.Decode(data) // PowerShell saves a command's output in UTF-16.
	var result attack.Result
	var paper PaperReport
	switch {
	case json.Unmarshal(data, &result) == nil && result.Attack != "" && len(result.Points) > 0:
		r.attacks = append(r.attacks, &result)
	case json.Unmarshal(data, &paper) == nil && len(paper.Claims) > 0:
		r.paper = &paper
	default:
		return fmt.Errorf("%s is not the --json output of `simnet paper`, or of an attack that reports points; leave it out", file)
	}
	return nil
}

func (r *results) run(ctx context.Context, o Options, names []string) error {
	for _, name := range names {
		named := o.Options
		if o.Model == publish.DefaultModel {
			named.Model = "" // fine-tune has a default of its own
		}
		if o.Progress != nil {
			named.Progress = func(step string, done, total int64) { o.Progress(name+": "+step, done, total) }
		}
		report, err := attack.Run(ctx, name, named)
		switch {
		case errors.Is(err, attacker.ErrNoBase):
			r.skipped = append(r.skipped, fmt.Sprintf("%s was not run: %v.", name, err))
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		default:
			r.attacks = append(r.attacks, report)
			if err := o.save(name, report); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o Options) save(name string, result any) error {
	if o.Save == "" {
		return nil
	}
	return atomicfile.WriteJSON(filepath.Join(o.Save, name+".json"), result)
}
