package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/routing/dht"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/issue"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A Recovery describes what to mend.
type Recovery struct {
	// File is empty for the one that is beside the publisher's folder.
	File string
	// Stages have lost every holder. Each gets a new founding folder in Out.
	Stages []int
	Out    string
	// Operators has a name for each of Stages, or none if the publisher runs them.
	Operators []string
	// Model overrides where the weights are fetched from again.
	Model string
	// Boundaries have running holders on both sides but no link left. Each is named by the stage that it leaves.
	Boundaries []int
	// Versions checks every sealed copy of the tuned versions, and gives running holders the pieces that their stages have lost.
	Versions bool
	Progress Progress
	// Report, unless nil, is told what became of each version.
	Report func(Rescue)
}

// Recover issues new links from the recovery file. The running holders at their other ends must be reachable.
func (p *Publisher) Recover(ctx context.Context, r Recovery) error {
	stages := len(p.Manifest.Stages)
	operators, err := p.recoveredOperators(r)
	if err != nil {
		return err
	}
	r.Stages = slices.Compact(slices.Sorted(slices.Values(r.Stages)))
	var taken []string
	boundaries := slices.Clone(r.Boundaries)
	for _, stage := range slices.Concat(r.Stages, r.Boundaries) {
		if err := p.checkStage("", stage); err != nil {
			return err
		}
	}
	for _, stage := range r.Stages {
		boundaries, taken = append(boundaries, stage, (stage+stages-1)%stages), append(taken, StageDir(r.Out, stage))
	}
	if err := mustBeNew(taken, "--out"); err != nil {
		return err
	}
	seed, err := p.loadSeed(r.File)
	if err != nil {
		return err
	}
	defer clear(seed[:])
	boundaries = slices.Compact(slices.Sorted(slices.Values(boundaries)))
	ends, holders, err := p.findNeighbours(ctx, boundaries, r.Stages)
	if err != nil {
		return err
	}
	vault, err := p.openVault(ctx, seed, holders, r)
	if err != nil {
		return err
	}
	finish := func() error { return nil }
	if len(r.Stages) > 0 {
		site, err := newSite(ctx, r.Out)
		if err != nil {
			return err
		}
		defer site.abandon()
		if err := p.refound(ctx, r, site, seed, operators, holders, ends); err != nil {
			return err
		}
		finish = site.finish
	}
	rescues, err := vault.rescue(ctx, ends)
	if err != nil {
		return err
	}
	for _, from := range boundaries {
		if err := link(seed, p.Manifest.Config.Width, ends[from], ends[(from+1)%stages]); err != nil {
			return err
		}
	}
	if err := errors.Join(p.dir.Write(folder.Book, p.book), finish()); err != nil || r.Report == nil {
		return err
	}
	for _, rescue := range rescues {
		r.Report(rescue)
	}
	return nil
}

// recoveredOperators returns each new founder's, by stage, under the same rules as an invite.
func (p *Publisher) recoveredOperators(r Recovery) (map[int]string, error) {
	if len(r.Operators) > 0 && len(r.Operators) != len(r.Stages) {
		return nil, fmt.Errorf("--operator takes one name for each --stage, in the same order; write %s for a stage that you run yourself", OwnOperator)
	}
	operators, stageOf := map[int]string{}, map[string]int{}
	for i, stage := range r.Stages {
		if operators[stage] = founderName(stage); len(r.Operators) == 0 {
			continue
		}
		name, err := cleanOperator(r.Operators[i])
		other, twice := stageOf[name]
		switch {
		case err != nil:
		case name == OwnOperator:
		case name == "":
			err = fmt.Errorf("--operator has no name for stage %d; write %s for a stage that you run yourself", stage, OwnOperator)
		case twice && other != stage:
			err = fmt.Errorf("--operator gives %q two stages, and whoever holds two can join them; name a different operator for each", name)
		case p.Manifest.IsAttested(stage):
			err = fmt.Errorf("stage %d is attested, and its founding folder is not, so it stays with you; write %s in its place in --operator", stage, OwnOperator)
		default:
			err = p.checkStage(name, stage)
		}
		if err != nil {
			return nil, err
		}
		operators[stage], stageOf[name] = name, stage
	}
	return operators, nil
}

// A running holder, as an endpoint.
type running struct {
	dht.Holder
	issue func(peer.ID, mesh.Record) error
}

func (r running) holder() (peer.ID, int) { return r.ID, r.Stage }

func (r running) receive(record mesh.Record) error {
	if err := r.issue(r.ID, record); err != nil {
		return fmt.Errorf("giving a link to peer %s of stage %d: %w; run the command again", p2p.Short(r.ID), r.Stage, err)
	}
	return nil
}

func (p *Publisher) findNeighbours(ctx context.Context, boundaries, lost []int) (map[int]endpoint, []dht.Holder, error) {
	ends := map[int]endpoint{}
	holders, surveyErr := p.survey(ctx)
	issue := func(to peer.ID, record mesh.Record) error {
		return errors.Join(p.host.Dial(ctx, to), issue.Send(ctx, p.host, to, record))
	}
	for _, from := range boundaries {
		for _, stage := range []int{from, (from + 1) % len(p.Manifest.Stages)} {
			if slices.Contains(lost, stage) || ends[stage] != nil {
				continue
			}
			at := slices.IndexFunc(holders, func(h dht.Holder) bool { return h.Stage == stage && p.answers(ctx, h.Member) })
			if at < 0 {
				return nil, nil, errors.Join(fmt.Errorf("no holder of stage %d can be reached to take its end of the new link; start one and name a running peer with --peer, or recover it too with --stage %d", stage, stage), surveyErr)
			}
			ends[stage] = running{holders[at], issue}
		}
	}
	return ends, holders, nil
}

func (p *Publisher) readText() ([]byte, error) {
	path := p.dir.Path(folder.Text)
	if transfer.Check(path, p.Manifest.Text) != nil {
		return nil, fmt.Errorf("%s is missing or damaged; copy it from a backup, or from the folder of any entry or client", path)
	}
	return os.ReadFile(path)
}

// rebuildShards writes the lost stages' shards again, which the seed makes the same to the byte.
func (p *Publisher) rebuildShards(ctx context.Context, r Recovery, founders []*founder, seed *transform.Secret) error {
	m := p.Manifest
	if m.Quant == model.Q4_0 {
		return p.unsealShards(founders, seed)
	}
	errChanged := errors.New("the model is not the one that was published; pass --model with the same files")
	source, err := openSource(ctx, cmp.Or(r.Model, p.book.Source), r.Progress, func(s *source) error {
		if config := s.checkpoint.Config; config.Width != m.Config.Width || config.Layers != m.Config.Layers {
			return errChanged
		}
		return nil
	})
	if errors.Is(err, errChanged) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w (to rebuild the shard from another place, pass --model)", err)
	}
	defer source.close()
	for _, f := range founders {
		content, err := source.writeShard(ctx, f.dir, m.Description, f.stage, seed, r.Progress)
		if err != nil {
			return err
		}
		if !content.CID.Equals(m.Stages[f.stage].Shard.CID) {
			return errChanged
		}
	}
	return nil
}

// refound writes a founding folder for each lost stage, but for its links.
func (p *Publisher) refound(ctx context.Context, r Recovery, site *site, seed *transform.Secret, operators map[int]string, holders []dht.Holder, ends map[int]endpoint) error {
	text, err := p.readText()
	if err != nil {
		return err
	}
	entry := p.homeEntry()
	var contacts []p2p.Contact
	for _, holder := range slices.Backward(holders) {
		if contacts = append(contacts, p.contact(holder.ID)); holder.IsEntry() {
			entry = holder.ID
		}
	}
	var founders []*founder
	for _, stage := range r.Stages {
		f, err := site.newFounder(ctx, stage)
		if err != nil {
			return err
		}
		if ends[stage] = f; stage == 0 {
			entry, p.book.Entry = f.id, f.id
		}
		founders = append(founders, f)
		if err := p.equip(f, operators[stage], text, contacts, entry); err != nil {
			return err
		}
	}
	return p.rebuildShards(ctx, r, founders, seed)
}
