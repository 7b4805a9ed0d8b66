package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/routing/dht"
	"github.com/gimbal/gimbal/transform"
)

// An Update describes a revision. What it leaves out stays as in the latest one, so an empty update finishes an earlier one.
type Update struct {
	// Model is a checkpoint of the same shape. With Rollback, it only says where that revision's model is now.
	Model string
	// Rollback, unless nil, brings back the model and prices of the revision with that number.
	Rollback               *int
	TokenPrice, LayerPrice *uint64
	// Recovery is empty for the file that is beside the publisher's folder. Only other weights need it.
	Recovery string
	// Calibration is a text file on which to calibrate q4_0, in place of the built-in text.
	Calibration string
	// AllowDerived lets ordinary stages have a private model that names a base, or that follows a public one.
	AllowDerived bool
	// Patience is how long the ring may make no progress. Zero means two minutes.
	Patience time.Duration
	Progress Progress
	// Warn, if set, hears what the publisher should know.
	Warn func(string)
	// Signed, if set, is called once the revision is saved, and before any peer hears of it.
	Signed func(*revision.Revision)
}

// An Outcome is what an update came to.
type Outcome struct {
	// Before was in force at the start. Revision is in force now, unless it AwaitsAgreement.
	Before, Revision *revision.Revision
	AwaitsAgreement  bool
	// Holders are those that answered at the end.
	Holders []Standing
	// Paused names the tuned versions of the weights that were replaced, and Resumed those of the weights that came back.
	Paused, Resumed []string
}

func (u Update) check() error {
	for _, price := range []*uint64{u.TokenPrice, u.LayerPrice} {
		if price != nil && *price > manifest.MaxPrice {
			return errPriceTooHigh
		}
	}
	if u.Calibration != "" && (u.Model == "" || u.Rollback != nil) {
		return errors.New("--calibration is for the new weights that --model gives; leave it out")
	}
	return nil
}

// An updating is one run of Update.
type updating struct {
	*Publisher
	Update
	holders []Standing
	// next is the revision to be, and source the model that it was made from.
	next   revision.Description
	source string
	// made has a folder for each stage and seat, if this run has made their shards and shares.
	site *site
	made []*founder
}

// Update signs a revision, gives each stage its files, and returns once an entry has put it in force or only holders' agreement is missing.
// It keeps nothing between runs but what it has signed: after any failure, the same update makes the files again and goes on.
// Meanwhile it lets go of the folder, so that no revocation waits for it.
func (p *Publisher) Update(ctx context.Context, update Update) (Outcome, error) {
	unlock, err := p.excludeUpdates(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer func() { _ = unlock() }()
	if err := p.unlock(); err != nil {
		return Outcome{}, err
	}
	outcome, advertised, err := (&updating{Publisher: p, Update: update}).run(ctx)
	if err := cmp.Or(err, p.retake(ctx)); err != nil {
		return outcome, err
	}
	advertised = slices.DeleteFunc(advertised, func(h dht.Holder) bool { return p.revoked.Covers(h.Member) })
	if catalogue, _ := p.exchangeVersions(ctx, advertised, false); catalogue != nil && outcome.Before.Weights != outcome.Revision.Weights {
		for _, v := range catalogue.Stored() {
			switch v.Weights {
			case outcome.Before.Weights:
				outcome.Paused = append(outcome.Paused, v.Name)
			case outcome.Revision.Weights:
				outcome.Resumed = append(outcome.Resumed, v.Name)
			}
		}
	}
	return outcome, nil
}

// run is the long part, which has the folder's lock only to save the revision.
func (u *updating) run(ctx context.Context) (outcome Outcome, advertised []dht.Holder, err error) {
	defer func() {
		if u.site != nil {
			u.site.abandon()
		}
	}()
	if u.Model != "" && u.Manifest.Untrained {
		return outcome, nil, fmt.Errorf("%w. It gets new weights from `peernode train`; leave out --model, or publish that model anew", errBorn)
	}
	if err := cmp.Or(u.check(), u.checkDerived(ctx)); err != nil {
		return outcome, nil, err
	}
	advertised, surveyErr := u.meetRing(ctx)
	if !slices.ContainsFunc(u.holders, Standing.IsEntry) {
		return outcome, nil, errors.Join(errors.New("nothing was changed, since no entry can be reached; start the ring, and give --peer if its entry has moved"), surveyErr)
	}
	outcome.Before = u.InForce()
	if err = u.draft(ctx); err == nil {
		outcome.Revision, err = u.sign(ctx)
	}
	if err == nil {
		outcome.AwaitsAgreement, err = u.rollOut(ctx, outcome.Revision)
	}
	outcome.Holders = u.holders
	return outcome, advertised, err
}

// meetRing gives peers that have only just started a moment to advertise.
func (u *updating) meetRing(ctx context.Context) (advertised []dht.Holder, err error) {
	for began := time.Now(); ; {
		advertised, err = u.survey(ctx)
		u.holders = u.hearRevisions(ctx, advertised)
		stages := slices.CompactFunc(slices.Clone(u.holders), func(a, b Standing) bool { return a.Stage == b.Stage })
		if len(stages) == u.Manifest.StagesAndSeats() || len(u.host.Network().Peers()) == 0 || time.Since(began) > 2*entryPatience || !backoff.Sleep(ctx, 5*pollPeriod, nil) {
			return advertised, err
		}
	}
}

// draft works out the next revision, and makes whatever files the ring lacks for it.
func (u *updating) draft(ctx context.Context) (err error) {
	base := u.settled()
	if u.Rollback != nil {
		if base, err = u.numbered(*u.Rollback); err != nil {
			return err
		}
	}
	u.next = base.Description
	u.next.Prices = manifest.Prices{Token: *cmp.Or(u.Update.TokenPrice, &base.Prices.Token), LayerToken: *cmp.Or(u.LayerPrice, &base.Prices.LayerToken)}
	switch {
	case u.Model != "" && u.Rollback == nil:
		err = u.withSeed(ctx, u.makeNew)
	case base.Release != nil && (u.Rollback == nil || base.Weights == u.InForce().Weights): // Only the holders can have those files.
	case base.Release != nil || u.Manifest.Untrained && base.Weights != u.InForce().Weights:
		err = fmt.Errorf("nothing was changed, since revision %d cannot be made again: holders keep only the weights that they trained last", base.Number)
	case u.ringLacks(base.Weights) && !u.Manifest.Untrained:
		err = u.withSeed(ctx, func(ctx context.Context, seed *transform.Secret) error { return u.makeAgain(ctx, base.Weights, seed) })
	}
	if trained := u.InForce(); err == nil && trained.Release != nil && u.next.Release == nil && u.Warn != nil {
		u.Warn(fmt.Sprintf("revision %d was trained in the ring, so no rollback can bring it back once it is replaced", trained.Number))
	}
	if err == nil && revision.WeightsOf(u.founding, u.next) != "" {
		err = u.keepBackupKey(ctx)
	}
	return err
}

func (u *updating) numbered(number int) (*revision.Revision, error) {
	all, err := u.history()
	for _, made := range slices.Backward(all) {
		if made.Number == number {
			return made.Revision, nil
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("this folder knows no revision %d; give --rollback a number from 0, the first model, to %d", number, u.Latest().Number))
}

// ringLacks reports whether some holders can get their part of these weights only from the publisher.
// A deal that was cut short may have left each seat with a share of another, so pending blind weights are always dealt again.
func (u *updating) ringLacks(weights revision.Weights) bool {
	inForce := weights == u.InForce().Weights
	if weights != u.Latest().Weights || len(u.Manifest.Blind) > 0 && !inForce {
		return !inForce
	}
	for stage := range u.Manifest.Stages {
		holders := holdersOf(u.holders, stage)
		if (len(holders) > 0 || !inForce) && !slices.ContainsFunc(holders, func(s Standing) bool { return s.Fetched }) {
			return true
		}
	}
	return false
}

func holdersOf(all []Standing, stage int) []Standing {
	return slices.DeleteFunc(slices.Clone(all), func(s Standing) bool { return s.Stage != stage })
}

// withSeed has a folder ready for each stage and seat. A seat's stands for one of its holders, whom the deal must name.
func (u *updating) withSeed(ctx context.Context, write func(context.Context, *transform.Secret) error) error {
	seed, err := u.loadSeed(u.Recovery)
	if err != nil {
		return fmt.Errorf("other weights must be made in the publication's bases, which only its recovery file has: %w", err)
	}
	defer clear(seed[:])
	site, err := newSite(ctx, u.dir.Path(folder.Revised))
	if err != nil {
		return err
	}
	u.site = site
	for stage := range u.Manifest.StagesAndSeats() {
		holders := holdersOf(u.holders, stage)
		if len(holders) == 0 {
			return fmt.Errorf("nothing was changed, since no holder of %s can be reached to take its new weights; start one, or recover it first", u.Manifest.StageName(stage))
		}
		dir, err := site.scratch(strconv.Itoa(stage))
		if err != nil {
			return err
		}
		u.made = append(u.made, &founder{stage: stage, id: holders[0].ID, dir: dir})
	}
	return write(ctx, seed)
}

// makeNew writes the shards of a new model, and describes them.
func (u *updating) makeNew(ctx context.Context, seed *transform.Secret) error {
	d := u.founding.Description
	d.Stages, d.Prices = slices.Clone(d.Stages), u.next.Prices
	o := Options{Quant: d.Quant, Calibration: u.Calibration, Warn: u.Warn}
	source, err := openSource(ctx, u.Model, u.Progress, func(s *source) error {
		d.Config = s.checkpoint.Config
		d.Config.Context = min(d.Config.Context, u.founding.Config.Context)
		if err := revision.CheckShape(u.founding.Config, d.Config); err != nil {
			return fmt.Errorf("%s cannot replace %s, since %w; give a checkpoint of the same shape, or publish this one anew", s.name, u.Manifest.Name, err)
		}
		return s.prepareCalibration(o)
	})
	if err != nil {
		return err
	}
	defer source.close()
	o.warnOfRequantising(source.checkpoint)
	o.warnOfUnapplied(source)
	if context := source.checkpoint.Config.Context; context > d.Config.Context && u.Warn != nil {
		u.Warn(fmt.Sprintf("this model has a context of %d tokens, and the publication's stays %d", context, d.Config.Context))
	}
	d.Name, d.Text = source.name, manifest.DescribeBytes(source.text)
	if err := source.writeAll(ctx, &d, u.made, seed, u.Progress); err != nil {
		return err
	}
	u.next, u.source = revision.Describe(u.founding.CID, d), source.origin
	weights := revision.WeightsOf(u.founding, u.next)
	if d.Quant == model.Q4_0 {
		if err := sealShards(u.dir.OfWeights(weights), weights, u.made[:len(d.Stages)], seed); err != nil {
			return err
		}
	}
	if err := u.keepNorms(source.checkpoint, d); err != nil {
		return err
	}
	text := &revision.Revision{Description: u.next, FoundingText: d.Text.CID.Equals(u.founding.Text.CID)}
	return writeFile(u.dir, folder.TextOf(text), source.text)
}

// makeAgain writes the shards of weights that an earlier revision has described.
func (u *updating) makeAgain(ctx context.Context, weights revision.Weights, seed *transform.Secret) error {
	recipe, err := u.recipeOf(weights)
	if err != nil {
		return err
	}
	if u.source = u.Model; u.Model != "" {
		if dir, ok := hub.Local(u.Model); ok {
			u.source, _ = filepath.Abs(dir) // Without it, the source stays as it was.
		}
	}
	return recipe.rebuild(ctx, Recovery{Model: u.Model, Progress: u.Progress}, u.site, u.made, seed)
}

// keepBackupKey copies from an entry the key that later entries cannot derive, having never had the first shard.
func (u *updating) keepBackupKey(ctx context.Context) error {
	key, err := os.ReadFile(u.dir.Path(folder.BackupKey))
	if known := u.Latest().BackupKey; err != nil || len(key) != revision.BackupKeyBytes || known.CID.Defined() && !known.Matches(0, key) {
		for _, entry := range holdersOf(u.holders, 0) {
			if key, err = revisions.AskBackupKey(ctx, u.host, entry.ID); err == nil {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("nothing was changed, since no entry gave the key to the ledger's backups (%w); run this again when one serves", err)
		}
		if err := writeFile(u.dir, folder.BackupKey, key); err != nil {
			return err
		}
	}
	u.next.BackupKey = manifest.DescribeBytes(key)
	return nil
}

// sign saves the next revision, unless the latest says the same.
func (u *updating) sign(ctx context.Context) (*revision.Revision, error) {
	r := u.Latest()
	next := u.next
	isNew := revision.WeightsOf(u.founding, next) != r.Weights || next.Name != r.Name || !next.Text.CID.Equals(r.Text.CID) || next.Prices != r.Prices || r.IsDraft()
	if isNew {
		next.Era = u.eraOf(next)
		next.Number, next.Made = r.Number+1, time.Now().UTC()
		proof, err := signed.Sign(u.key, next)
		if err == nil {
			r, err = revision.Verify(u.founding, proof)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, file := range entryFiles(r) {
		if _, err := u.readFile(file.Name, file.Content); err != nil && r.Text.CID != u.InForce().Text.CID {
			return nil, err
		}
	}
	// Another command that has the folder open would write its older list of revisions over this one.
	err := u.retake(ctx)
	if err == nil {
		err = u.save(r, isNew)
	}
	if err := errors.Join(err, u.unlock()); err != nil {
		return nil, err
	}
	if isNew && u.Signed != nil {
		u.Signed(r)
	}
	return r, nil
}

func (u *updating) save(r *revision.Revision, isNew bool) error {
	if r.Number > 0 && !r.IsDraft() && (isNew || u.source != "") { // The same weights may have come from another place.
		var updates []pastUpdate
		if err := u.dir.ReadIfPresent(folder.Updates, &updates); err != nil {
			return err
		}
		if err := u.dir.Write(folder.Updates, append(updates, pastUpdate{r.Proof, u.source})); err != nil {
			return err
		}
	}
	return u.revisions.Change(func(s *revision.State) { s.Learn(r, time.Now()) })
}

// eraOf keeps the training that goes on under the weights in force, as when an update is called off, and begins another for any others.
func (u *updating) eraOf(next revision.Description) int {
	weights := revision.WeightsOf(u.founding, next)
	for _, r := range []*revision.Revision{u.InForce(), u.settled()} {
		if r.Weights == weights && (r.Release == nil) == (next.Release == nil) {
			return r.Era
		}
	}
	return u.settled().Era + 1
}
