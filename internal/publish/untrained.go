package publish

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/train/replica"
)

// errBorn is why nothing that needs a recovery file can be done.
var errBorn = errors.New("this model was born untrained, so only each stage's holders have its weights and its basis, and there is no recovery file")

// checkUntrained refuses the options that need a publisher who has the weights.
func (o Options) checkUntrained() error {
	switch {
	case !o.Untrained:
	case o.IsBlind():
		return errors.New("a blind stage's entry has all its weights, which --untrained is to prevent; leave out --blind")
	case len(o.Attested) > 0 || o.Policy != "":
		return errors.New("a VM loses its weights when it stops, and with --untrained nobody has a copy; leave out --attested and --policy")
	case o.Recovery != "":
		return errors.New("no file can recover a model that is born untrained, since its holders draw their own weights; leave out --recovery")
	case len(o.Operators) > 0:
		return errors.New("with --untrained only the entry gets a founding folder; leave out --operators, and invite each with `peernode invite --stage K --operator NAME`")
	case o.Quant == model.Q4_0 || o.Calibration != "":
		return errors.New("q4_0 is calibrated on the whole model, which with --untrained nobody has; choose --quant q8_0, f16 or f32, with no --calibration")
	}
	return nil
}

// asBorn returns the config that a model has if it is published untrained.
func asBorn(c model.Config) (model.Config, error) {
	if c.Architecture != model.Llama {
		return c, fmt.Errorf("it is a %s model, and --untrained takes only a dense Llama; give a config.json whose model_type is \"llama\"", c.Architecture)
	}
	c.TiedHead = false // The bridges do not multiply to the identity, so the states come back in a basis of their own.
	return c, replica.Supports(c)
}

// openUntrained reads a model's config and tokenizer, and none of its weights.
func openUntrained(ctx context.Context, nameOrFolder string, progress Progress) (*source, error) {
	dir, err := hub.FetchUntrained(ctx, nameOrFolder, progress.report)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a GGUF file; give --untrained a Hugging Face name, or a folder with config.json and tokenizer.json", nameOrFolder)
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	if config, err = asBorn(config); err != nil {
		return nil, fmt.Errorf("%s: %w", nameOrFolder, err)
	}
	s := &source{name: nameOrFolder, checkpoint: &model.Checkpoint{Config: config}}
	if _, ok := hub.Local(nameOrFolder); ok {
		s.name = filepath.Base(dir)
	}
	if err := s.readText(dir); err != nil {
		return nil, err
	}
	if s.codec.Size() > config.Vocab {
		return nil, fmt.Errorf("the tokenizer of %s has %d tokens, and its config.json has room for %d; raise vocab_size", nameOrFolder, s.codec.Size(), config.Vocab)
	}
	return s, nil
}

// publishUntrained writes the publisher's folder and the entry's. Every other stage is founded by its first holder.
func publishUntrained(ctx context.Context, o Options) (*manifest.Manifest, error) {
	source, err := openUntrained(ctx, o.Model, o.Progress)
	if err != nil {
		return nil, err
	}
	d, err := o.describe(source)
	if err != nil {
		return nil, err
	}
	site, err := newSite(ctx, o.Out)
	if err != nil {
		return nil, err
	}
	defer site.abandon()
	entry, err := site.newFounder(ctx, d, 0)
	if err != nil {
		return nil, err
	}
	p := &Publisher{}
	if p.dir, p.key, err = site.newFolder(ctx, Dir("")); err != nil {
		return nil, err
	}
	backupKey := make([]byte, manifest.BackupKeyBytes)
	_, _ = rand.Read(backupKey) // It never fails.
	d.Entry, d.BackupKey = entry.id, manifest.DescribeBytes(backupKey)
	value, err := signed.Sign(p.key, d)
	if err != nil {
		return nil, err
	}
	if p.Manifest, err = manifest.Verify(value); err != nil {
		return nil, err
	}
	contacts, err := p2p.ParsePeers(o.Peers, d.Entry)
	if err != nil {
		return nil, err
	}
	if err := p.equip(entry, OwnOperator, source.text, contacts, d.Entry); err != nil {
		return nil, err
	}
	if err := errors.Join(
		writeFile(entry.dir, folder.BackupKey, backupKey), writeFile(p.dir, folder.BackupKey, backupKey), writeFile(p.dir, folder.Text, source.text),
		p.dir.Write(folder.Manifest, value), p.dir.Write(folder.Book, p.book), writeContacts(p.dir, contacts, d.Entry),
	); err != nil {
		return nil, err
	}
	return p.Manifest, site.finish()
}
