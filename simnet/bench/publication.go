package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/publish"
)

// publication returns folders that have never run, for rings to copy.
func (b *bench) publication(ctx context.Context, quant model.Quant) (out string, m *manifest.Manifest, err error) {
	if out = filepath.Join(b.scratch, string(quant)); b.Keep != "" {
		out = filepath.Join(b.Keep, fmt.Sprint(filepath.Base(b.Model), "-", quant))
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
	m, err = publish.Publish(ctx, publish.Options{Model: b.Model, Out: out, Stages: stages, Quant: quant, Progress: b.Progress})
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
