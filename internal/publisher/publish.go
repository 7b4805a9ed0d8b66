// Package publisher is what a model's publisher does: publish, invite, revoke and recover.
package publisher

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/atomicfile"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/hub"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/internal/signed"
	"github.com/gimbal/gimbal/internal/text"
	"github.com/gimbal/gimbal/transform"
)

// Defaults for the zero values in Options.
const (
	DefaultModel      = "HuggingFaceTB/SmolLM2-135M-Instruct"
	DefaultStages     = 3
	DefaultLease      = time.Hour
	DefaultLinkExpiry = 24 * time.Hour
)

// Progress hears how far a step has come. The total is 0 if it is unknown.
type Progress func(step string, done, total int64)

// Options describes a publication. Model and Out are required.
type Options struct {
	Model, Out string
	Stages     int
	Quant      model.Quant // q8_0 by default
	// Calibration is a text file on which to calibrate q4_0, in place of the built-in text.
	Calibration string
	// EntryLayers is the entry's depth, or 0 for model.Cut's choice.
	EntryLayers int
	// Peers are the founding entry's addresses.
	Peers []string
	// Open lists the stages that anyone may hold.
	Open []int
	// Attested lists the stages that go only into confidential VMs, and Policy is the file that says which.
	Attested []int
	Policy   string
	// Unshielded lets the publisher invite other operators to hold the entry.
	Unshielded bool
	// AllowLogprobs lets clients read log-probabilities.
	AllowLogprobs bool
	// Recovery is where to save the seed of the bases. Without it the seed is forgotten.
	Recovery          string
	Lease, LinkExpiry time.Duration
	// Prices default to 1 for each layer, and as much for a token as the model has layers.
	Prices   *manifest.Prices
	Chain    *manifest.Chain
	Progress Progress
	// Warn, if set, hears what the publisher should know before the long work starts.
	Warn func(string)
}

// Dir is the publisher's folder in a publication.
func Dir(out string) string { return filepath.Join(out, "publisher") }

// StageDir is a founder's folder in a publication.
func StageDir(out string, stage int) string {
	return filepath.Join(out, fmt.Sprintf("stage-%d", stage))
}

// Publish writes the publisher's folder and a founding folder for each stage. If it fails, it leaves none of them.
func Publish(ctx context.Context, o Options) (*manifest.Manifest, error) {
	o.Stages, o.Quant = cmp.Or(o.Stages, DefaultStages), cmp.Or(o.Quant, model.Q8_0)
	o.Lease, o.LinkExpiry = cmp.Or(o.Lease, DefaultLease), cmp.Or(o.LinkExpiry, DefaultLinkExpiry)
	if err := o.check(); err != nil {
		return nil, err
	}
	policy, err := o.readPolicy()
	if err != nil {
		return nil, err
	}
	source, err := openSource(ctx, o.Model, o.Progress)
	if err != nil {
		return nil, err
	}
	defer source.close()
	description, err := o.describe(source)
	if err != nil {
		return nil, err
	}
	description.Attestation = policy
	if err := source.prepareCalibration(o); err != nil {
		return nil, err
	}
	o.warnOfRequantising(source.checkpoint)
	site, err := newSite(ctx, o.Out)
	if err != nil {
		return nil, err
	}
	defer site.abandon()
	var seed transform.Secret
	defer clear(seed[:])
	if _, err := rand.Read(seed[:]); err != nil {
		return nil, err
	}
	m, err := found(ctx, o, site, source, description, &seed)
	if err != nil {
		return nil, err
	}
	if o.Recovery != "" {
		if err := saveRecovery(o.Recovery, m, &seed); err != nil {
			return nil, err
		}
	}
	return m, site.finish()
}

func (o Options) check() error {
	if o.Lease < manifest.MinLease || o.LinkExpiry < manifest.MinLease {
		return fmt.Errorf("--lease and --link-expiry must each be at least %s", manifest.MinLease)
	}
	if o.Prices != nil && max(o.Prices.Token, o.Prices.LayerToken) > manifest.MaxPrice {
		return fmt.Errorf("--token-price and --layer-price must each be at most %d", uint64(manifest.MaxPrice))
	}
	for _, stage := range o.Open {
		if stage < 1 || stage >= o.Stages {
			return fmt.Errorf("--open takes stages from 1 to %d; the entry, stage 0, can never be open", o.Stages-1)
		}
	}
	taken := []string{Dir(o.Out)}
	for stage := range min(o.Stages, 1024) {
		taken = append(taken, StageDir(o.Out, stage))
	}
	if err := mustBeNew(taken, "--out"); err != nil {
		return err
	}
	if err := checkEntryAddrs(o.Peers); err != nil || o.Recovery == "" {
		return err
	}
	return checkRecoveryPath(o.Recovery, append(taken, filepath.Join(o.Out, siteName)))
}

func checkEntryAddrs(texts []string) error {
	addrs, err := p2p.ParseAddrs(texts)
	for i, addr := range addrs {
		_, id := peer.SplitAddr(addr)
		anyPort := slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Value() == "0" })
		if id != "" || anyPort || len(addr) < 2 || manet.IsIPUnspecified(addr) {
			return fmt.Errorf("--peer %q is not where others can reach the new entry; give its host and a fixed port, such as 192.0.2.7:4001, with no /p2p/ID", texts[i])
		}
	}
	return err
}

// checkRecoveryPath finds out before the long work, and not after it, whether the file can be saved.
func checkRecoveryPath(path string, folders []string) error {
	if err := mustBeNew([]string{path}, "--recovery"); err != nil {
		return err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	for _, dir := range folders {
		dir, _ := filepath.Abs(dir) // It fails only if the call above does.
		if inner, err := filepath.Rel(dir, absolute); err == nil && filepath.IsLocal(inner) {
			return fmt.Errorf("--recovery must be outside %s, since it is kept offline and that folder is not", dir)
		}
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = atomicfile.Write(path, nil, 0o600)
	}
	if err != nil {
		return fmt.Errorf("--recovery cannot be written (%w); name a file in a folder that can", err)
	}
	return os.Remove(path)
}

func mustBeNew(paths []string, flag string) error {
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists, and may be the only copy of what it holds; choose another %s", path, flag)
		}
	}
	return nil
}

func (o Options) describe(s *source) (manifest.Description, error) {
	config := s.checkpoint.Config
	d := manifest.Description{
		Version: manifest.Version, Name: s.name, Config: config, Quant: o.Quant, Shielded: !o.Unshielded,
		Lease: o.Lease, LinkExpiry: o.LinkExpiry, Chain: o.Chain, Logprobs: o.AllowLogprobs,
		Prices: *cmp.Or(o.Prices, &manifest.Prices{Token: uint64(config.Layers), LayerToken: 1}),
	}
	ranges, err := model.CutAt(config, o.Stages, o.EntryLayers)
	if err != nil {
		return d, err
	}
	for stage, layers := range ranges {
		d.Stages = append(d.Stages, manifest.Stage{Layers: layers, Custody: manifest.Invited})
		if slices.Contains(o.Open, stage) {
			d.Stages[stage].Custody = manifest.Open
		} else if slices.Contains(o.Attested, stage) {
			d.Stages[stage].Custody = manifest.Attested
		}
	}
	d.Text, err = manifest.Describe(bytes.NewReader(s.text))
	return d, err
}

func found(ctx context.Context, o Options, site *site, source *source, d manifest.Description, seed *transform.Secret) (*manifest.Manifest, error) {
	founders := make([]*founder, len(d.Stages))
	for stage := range founders {
		var err error
		if founders[stage], err = site.newFounder(ctx, stage); err != nil {
			return nil, err
		}
		if d.Stages[stage].Shard, err = source.writeShard(ctx, founders[stage].dir, d, stage, seed, o.Progress); err != nil {
			return nil, err
		}
	}
	d.Entry = founders[0].id
	for stage, from := range founders {
		if err := link(seed, d.Config.Width, from, founders[(stage+1)%len(founders)]); err != nil {
			return nil, err
		}
	}
	err := source.narrow(ctx, &d, founders, o.Progress)
	if err != nil {
		return nil, err
	}
	if d.Canary, err = runCanary(d, founders); err != nil {
		return nil, err
	}

	dir, key, err := site.newFolder(ctx, Dir(""))
	if err != nil {
		return nil, err
	}
	if err := sealShards(o, dir, founders, seed); err != nil {
		return nil, err
	}
	value, err := signed.Sign(key, d)
	if err != nil {
		return nil, err
	}
	m, err := manifest.Verify(value)
	if err != nil {
		return nil, err
	}
	entry, err := p2p.ParsePeers(o.Peers, d.Entry)
	if err != nil {
		return nil, err
	}
	p := &Publisher{Manifest: m, dir: dir, key: key, book: book{Source: source.origin}}
	for _, f := range founders {
		if err := p.equip(f, p.founderName(f.stage), source.text, entry, d.Entry); err != nil {
			return nil, err
		}
	}
	// A recovered entry needs these very bytes, which a later release might encode another way.
	if err := atomicfile.Write(dir.Path(folder.Text), source.text, 0o600); err != nil {
		return nil, err
	}
	return m, errors.Join(dir.Write(folder.Manifest, m.Signed), dir.Write(folder.Book, p.book), writeContacts(dir, entry, d.Entry))
}

// A source is an opened model.
type source struct {
	name       string
	origin     string // what to fetch it by again
	checkpoint *model.Checkpoint
	text       []byte
	codec      *text.Codec
	windows    [][]int32 // the calibration text
}

func openSource(ctx context.Context, nameOrFolder string, progress Progress) (*source, error) {
	dir, err := hub.Fetch(ctx, nameOrFolder, func(file string, done, total int64) { progress.report("downloading "+file, done, total) })
	if err != nil {
		return nil, err
	}
	s := &source{name: nameOrFolder, origin: nameOrFolder}
	if _, ok := hub.Local(nameOrFolder); ok {
		// The manifest is public, and a path may say more than the publisher means to.
		s.origin, s.name = dir, filepath.Base(dir)
	}
	if s.checkpoint, err = model.Open(dir); err != nil {
		return nil, err
	}
	assets, err := text.ReadAssets(dir)
	if err == nil {
		s.codec, err = text.New(assets) // Clients must be able to use it.
	}
	if err == nil {
		s.text, err = json.Marshal(assets)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *source) close() { _ = s.checkpoint.Close() }

func (p Progress) report(step string, done, total int64) {
	if p != nil {
		p(step, done, total)
	}
}
