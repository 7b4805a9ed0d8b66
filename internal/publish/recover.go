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
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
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
	// Seats have lost every holder. A blind stage that has lost two or three is dealt again, and all three get new folders.
	Seats []manifest.Seat
	Out   string
	// Operators has a name for each of Stages and then of Seats, or none if the publisher runs them.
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

// Named returns the numbers of the stages and seats that the recovery names, in the order of its Operators.
func (r Recovery) Named(d manifest.Description) []int {
	named := slices.Clone(r.Stages)
	for _, seat := range r.Seats {
		named = append(named, d.SeatStage(seat))
	}
	return named
}

// Refounded returns, in order, the stages and seats that get new folders.
func (r Recovery) Refounded(d manifest.Description) []int {
	all := r.Named(d)
	for _, stage := range r.Named(d) {
		all = append(all, otherSeats(d, stage)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func (r Recovery) check(m *manifest.Manifest) error {
	if m.Untrained {
		return fmt.Errorf("%w. While a stage has a holder, invite another; if it has lost them all, or a boundary every link, the model is lost", errBorn)
	}
	for _, stage := range slices.Concat(r.Stages, r.Boundaries) {
		if err := CheckInRing(m, stage); err != nil {
			return err
		}
	}
	if len(r.Boundaries) > 0 && len(m.Stages) == 1 {
		return errors.New("this model has no ordinary stage, and so no links; say what is lost with --stage 0 or --seat")
	}
	for _, seat := range r.Seats {
		if !slices.ContainsFunc(r.Seats, func(other manifest.Seat) bool { return other.Blind == seat.Blind && other != seat }) {
			return fmt.Errorf("one lost seat needs no recovery: run `peernode invite --seat %s --operator NAME`, and the entry rebuilds that holder's share "+
				"from the other two seats; if one of those is lost too, give --seat both", seat)
		}
	}
	return nil
}

// Recover issues new links and shares from the recovery file. The running holders at the links' other ends must be reachable.
func (p *Publisher) Recover(ctx context.Context, r Recovery) error {
	if err := r.check(p.Manifest); err != nil {
		return err
	}
	unlock, err := p.excludeUpdates(ctx) // One could replace the weights that are being rebuilt.
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()
	stages, lost := len(p.Manifest.Stages), r.Refounded(p.Manifest.Description)
	operators, err := p.recoveredOperators(r)
	if err != nil {
		return err
	}
	var taken []string
	boundaries := slices.Clone(r.Boundaries)
	for _, stage := range lost {
		if taken = append(taken, FounderDir(r.Out, p.Manifest.Description, stage)); stage < stages && stages > 1 {
			boundaries = append(boundaries, stage, (stage+stages-1)%stages)
		}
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
	ends, holders, err := p.findNeighbours(ctx, boundaries, lost)
	if err != nil {
		return err
	}
	p.hearRevisions(ctx, holders)
	vault, err := p.openVault(ctx, seed, holders, r)
	if err != nil {
		return err
	}
	finish := func() error { return nil }
	if len(lost) > 0 {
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
	d := p.Manifest.Description
	named := r.Named(d)
	if len(r.Operators) > 0 && len(r.Operators) != len(named) {
		return nil, fmt.Errorf("--operator takes one name for each --stage and then each --seat, in the same order; write %s for one that you run yourself", OwnOperator)
	}
	operators, stageOf := map[int]string{}, map[string]int{}
	for _, stage := range r.Refounded(d) {
		operators[stage] = founderName(d, stage)
	}
	for i, typed := range r.Operators {
		stage := named[i]
		name, err := cleanOperator(typed)
		other, twice := stageOf[name]
		switch {
		case err != nil:
		case name == OwnOperator:
		case name == "":
			err = fmt.Errorf("--operator has no name for %s; write %s for one that you run yourself", d.StageName(stage), OwnOperator)
		case twice && other != stage:
			err = twiceError("--operator", name, d, other, stage)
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
	if err := p.checkContact(ctx, holders, lost); err != nil {
		return nil, nil, errors.Join(err, surveyErr)
	}
	return ends, holders, nil
}

// checkContact sees that new founders can find the rest of a blind stage, which has no links to lead them to it.
func (p *Publisher) checkContact(ctx context.Context, holders []dht.Holder, lost []int) error {
	m := p.Manifest
	switch {
	case len(m.Blind) == 0 || len(lost) == 0 || len(lost) == m.StagesAndSeats():
	case lost[0] > 0 && !m.InRing(lost[len(lost)-1]) && !p.anyAnswers(ctx, holders, 0):
		return errors.New("no entry can be reached, and the new seats must know one; start one and name it with --peer, or recover it too with --stage 0")
	case !slices.ContainsFunc(holders, func(h dht.Holder) bool { return !slices.Contains(lost, h.Stage) && p.answers(ctx, h.Member) }):
		return errors.New("no holder of a seat can be reached, and the new entry must know one; start one and give --peer the whole address from its status, " +
			"or recover the seats too with --seat")
	}
	return nil
}

func (p *Publisher) readText() ([]byte, error) {
	path := p.dir.Path(folder.Text)
	if transfer.Check(path, p.founding.Text) != nil {
		return nil, fmt.Errorf("%s is missing or damaged; copy it from a backup, or from the folder of any entry or client", path)
	}
	return os.ReadFile(path)
}

// refound writes a founding folder for each lost stage and seat, but for its links.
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
	for _, stage := range r.Refounded(p.Manifest.Description) {
		f, err := site.newFounder(ctx, p.Manifest.Description, stage)
		if err != nil {
			return err
		}
		if ends[stage] = f; stage == 0 {
			entry, p.book.Entry, p.book.Answered = f.id, f.id, ""
		}
		founders = append(founders, f)
		if err := p.equip(f, operators[stage], text, contacts, entry); err != nil {
			return err
		}
	}
	rebuilt, err := p.Recoverable()
	if err != nil {
		return err
	}
	recipe, err := p.recipeOf(rebuilt.Weights)
	if err == nil {
		err = recipe.rebuild(ctx, r, site, founders, seed)
	}
	for _, f := range founders {
		if err == nil {
			err = p.revise(f, rebuilt)
		}
	}
	return err
}

// Recoverable is the revision whose shards Recover makes: the one in force or, if the ring trained that, the one that it began from.
func (p *Publisher) Recoverable() (*revision.Revision, error) {
	inForce := p.InForce()
	if inForce.Release == nil {
		return inForce, nil
	}
	all, err := p.history()
	for _, made := range slices.Backward(all) {
		if made.Weights == inForce.Release.From && made.Release == nil {
			return made.Revision, nil
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("%s lacks the revision from which the training began; restore it from the newest backup", p.dir.Path(folder.Updates)))
}
