package bench

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/publish"
)

// publication returns folders that have never run, for rings to copy.
func (b *bench) publication(ctx context.Context, s setup) (out string, m *manifest.Manifest, err error) {
	o := publish.Options{Model: b.Model, Stages: cmp.Or(s.stages, stages), Quant: cmp.Or(s.quant, model.Q8_0), Progress: b.Progress}
	name := string(o.Quant)
	if o.Stages != stages {
		name += fmt.Sprintf("-%d-stages", o.Stages)
	}
	if s.blind {
		o.Stages, o.Blind, name = 0, b.Blind, name+"-blind-"+url.PathEscape(b.Blind)
	}
	if out = filepath.Join(b.scratch, name); b.Keep != "" {
		out = filepath.Join(b.Keep, filepath.Base(b.Model)+"-"+name)
	}
	// Two models can have one base name, so a note beside the folder says which of them it holds.
	note, source := out+".source", sourceOf(b.Model)
	if dir := folder.Dir(publish.Dir(out)); dir.Has(folder.Book) {
		if kept, err := os.ReadFile(note); err == nil && string(kept) != source {
			return "", nil, fmt.Errorf("%s was published from %s, not %s; give --keep another folder", out, kept, source)
		}
		m, err = dir.Manifest()
		return out, m, err
	}
	if err := os.WriteFile(note, []byte(source), 0o600); err != nil {
		return "", nil, err
	}
	o.Out = out
	m, err = publish.Publish(ctx, o)
	return out, m, err
}

// sourceOf names a model in the same way from any working folder.
func sourceOf(name string) string {
	if path, ok := hub.Local(name); ok {
		if absolute, err := filepath.Abs(path); err == nil {
			return absolute
		}
	}
	return name
}
