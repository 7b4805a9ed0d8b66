// Package publish is what a model's publisher does: publish, invite, revoke and recover.
package publish

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/transform"
)

// Dir is the publisher's folder in a publication.
func Dir(out string) string { return filepath.Join(out, "publisher") }

// FounderDir is the founding folder of a stage or a seat: stage-1, or seat-a1.
func FounderDir(out string, d manifest.Description, stage int) string {
	return filepath.Join(out, strings.ReplaceAll(d.StageName(stage), " ", "-"))
}

// StageDir is the founding folder of one of the ring's stages.
func StageDir(out string, stage int) string {
	return filepath.Join(out, fmt.Sprintf("stage-%d", stage))
}

// RecoveryPath is where a publication's recovery file is until the publisher moves it offline.
func RecoveryPath(out string) string { return filepath.Join(out, "recovery.json") }

// Publish writes the publisher's folder and a founding folder for each stage and seat. If it fails, it leaves none of them.
func Publish(ctx context.Context, o Options) (*manifest.Manifest, error) {
	o.Quant = cmp.Or(o.Quant, model.Q8_0)
	o.Lease, o.LinkExpiry = cmp.Or(o.Lease, DefaultLease), cmp.Or(o.LinkExpiry, DefaultLinkExpiry)
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.Untrained {
		return publishUntrained(ctx, o)
	}
	policy, err := o.readPolicy()
	if err != nil {
		return nil, err
	}
	var description manifest.Description
	var operators []string
	source, err := openSource(ctx, o.Model, o.Progress, func(s *source) (err error) {
		if description, err = o.describe(s); err != nil {
			return err
		}
		if operators, err = o.founderNames(description); err != nil {
			return err
		}
		return s.prepareCalibration(o)
	})
	if err != nil {
		return nil, err
	}
	defer source.close()
	description.Attestation, o.Operators = policy, operators
	o.warnOfRequantising(source.checkpoint)
	o.warnOfUnapplied(source)
	site, err := newSite(ctx, o.Out)
	if err != nil {
		return nil, err
	}
	defer site.abandon()
	var seed transform.Secret
	defer clear(seed[:])
	if _, err := io.ReadFull(cmp.Or(o.Bases, rand.Reader), seed[:]); err != nil {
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

func (o Options) describe(s *source) (manifest.Description, error) {
	config := s.checkpoint.Config
	d := manifest.Description{
		Name: s.name, Config: config, Quant: o.Quant, Shielded: !o.Unshielded,
		Lease: o.Lease, LinkExpiry: o.LinkExpiry, Chain: o.Chain, Logprobs: o.AllowLogprobs, Untrained: o.Untrained,
	}
	ranges, blindStages, err := o.plan(config)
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
	if d.Blind = blindStages; len(d.Blind) > 0 {
		if _, err := blind.NewLayout(config, d.BlindLayers()); err != nil {
			return d, err
		}
	}
	d.Version, d.Prices = d.Format(), *cmp.Or(o.Prices, new(defaultPrices(d)))
	d.Text, err = manifest.Describe(bytes.NewReader(s.text))
	return d, cmp.Or(err, o.checkFits(d))
}

func found(ctx context.Context, o Options, site *site, source *source, d manifest.Description, seed *transform.Secret) (*manifest.Manifest, error) {
	founders := make([]*founder, d.StagesAndSeats())
	var err error
	for stage := range founders {
		if founders[stage], err = site.newFounder(ctx, d, stage); err != nil {
			return nil, err
		}
	}
	d.Entry = founders[0].id
	if err := source.writeAll(ctx, &d, founders, seed, o.Progress); err != nil {
		return nil, err
	}
	dir, key, err := site.newFolder(ctx, Dir(""))
	if err != nil {
		return nil, err
	}
	if o.Quant == model.Q4_0 && o.Recovery != "" {
		if err := sealShards(dir, "", founders[:len(d.Stages)], seed); err != nil {
			return nil, err
		}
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
		if err := p.equip(f, o.Operators[f.stage], source.text, entry, d.Entry); err != nil {
			return nil, err
		}
	}
	if err := p.giveRecoveryKey(o, founders, seed); err != nil {
		return nil, err
	}
	if o.Recovery != "" {
		if err := p.keepNorms(source.checkpoint, d); err != nil {
			return nil, err
		}
	}
	// A recovered entry needs these very bytes, which a later release might encode another way.
	if err := atomicfile.Write(dir.Path(folder.Text), source.text, 0o600); err != nil {
		return nil, err
	}
	return m, errors.Join(dir.Write(folder.Manifest, m.Signed), dir.Write(folder.Book, p.book), writeContacts(dir, entry, d.Entry))
}

// writeAll gives each founder its shard and links or its share, and describes the shards and their canary in d.
func (s *source) writeAll(ctx context.Context, d *manifest.Description, founders []*founder, seed *transform.Secret, progress Progress) (err error) {
	stages, seats := founders[:len(d.Stages)], founders[len(d.Stages):]
	for stage, f := range stages {
		if d.Stages[stage].Shard, err = s.writeShard(ctx, f.dir, *d, stage, seats, seed, progress); err != nil {
			return err
		}
		if next := stages[(stage+1)%len(stages)]; next != f {
			if err := link(seed, d.Config.Width, f, next); err != nil {
				return err
			}
		}
	}
	return s.finishShards(ctx, d, founders, progress)
}
