package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/transfer"
	"github.com/gimbal/gimbal/routing/dht"
)

// A pastUpdate is a revision, and the name or folder of the model that it was made from, if it was.
type pastUpdate struct {
	Revision revision.Proof `json:"revision"`
	Source   string         `json:"source,omitempty"`
}

// A madeRevision is a pastUpdate that has been checked.
type madeRevision struct {
	*revision.Revision
	source string
}

// openRevisions makes Manifest that of the revision in force.
func (p *Publisher) openRevisions(ctx context.Context) (err error) {
	if err := p.clearSite(ctx); err != nil {
		return err
	}
	if p.revisions, err = revisions.Open(p.dir, p.founding, custody.Member{}, 0); err == nil {
		p.Manifest = p.InForce().Manifest
	}
	return err
}

// clearSite erases the shards that a killed update has left, in a folder that gets backed up.
func (p *Publisher) clearSite(ctx context.Context) error {
	site := folder.Name(filepath.Join(string(folder.Revised), siteName))
	if !p.dir.Has(site) {
		return nil
	}
	unlock, err := p.excludeUpdates(ctx)
	if errors.Is(err, folder.ErrInUse) { // They are a running one's.
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(p.dir.Path(site)), unlock())
}

// InForce is the revision that the publisher last heard to be so.
func (p *Publisher) InForce() *revision.Revision { return p.revisions.State().InForce() }

// Latest is the revision that is pending, or else the one in force.
func (p *Publisher) Latest() *revision.Revision { return p.revisions.State().Latest() }

// history lists every revision that this folder knows, in the order of their making.
func (p *Publisher) history() ([]madeRevision, error) {
	var updates []pastUpdate
	if err := p.dir.ReadIfPresent(folder.Updates, &updates); err != nil {
		return nil, err
	}
	all := []madeRevision{{revision.Founding(p.founding), p.book.Source}}
	for _, update := range updates {
		r, err := revision.Verify(p.founding, update.Revision)
		if err != nil {
			return nil, p.dir.Damaged(folder.Updates, err)
		}
		all = append(all, madeRevision{r, update.Source})
	}
	for _, r := range p.revisions.State().All() { // A folder from a backup has heard of these only from the ring.
		if !slices.ContainsFunc(all, func(made madeRevision) bool { return made.ID == r.ID }) {
			all = append(all, madeRevision{Revision: r})
		}
	}
	return all, nil
}

// A recipe is what it takes to make some weights' shards again, besides the seed.
type recipe struct {
	Manifest *manifest.Manifest
	weights  revision.Weights
	source   string     // empty if this folder never knew it
	sealed   folder.Dir // has the copies of q4_0 shards
}

func (p *Publisher) recipeOf(weights revision.Weights) (recipe, error) {
	all, err := p.history()
	found := recipe{weights: weights, sealed: p.dir.OfWeights(weights)}
	for _, made := range all {
		if made.Weights != weights {
			continue
		}
		if made.Release != nil {
			return found, fmt.Errorf("revision %d was trained in the ring, so only its holders have ever had its weights", made.Number)
		}
		if found.Manifest = made.Manifest; made.source != "" {
			found.source = made.source
		}
	}
	if err == nil && found.Manifest == nil {
		err = fmt.Errorf("%s has no revision with those weights; restore it from the newest backup", p.dir.Path(folder.Updates))
	}
	return found, err
}

// A Standing is how far a holder that answers has come with the latest revision.
type Standing struct {
	custody.Member
	revisions.Progress
}

// exchangeRevisions tells the holders of the latest revision, and returns those that answer, in order. Only with no entry among
// them does it believe the others on what is in force.
func (p *Publisher) exchangeRevisions(ctx context.Context, holders []custody.Member, note func(custody.Member) revisions.Note) []Standing {
	answered, _ := askEach(holders, func(holder custody.Member) (Standing, error) { // The rest hear of it from an entry.
		ctx, cancel := context.WithTimeout(ctx, 2*entryPatience)
		defer cancel()
		if err := p.host.Dial(ctx, holder.ID); err != nil {
			return Standing{}, err
		}
		progress, err := p.revisions.Exchange(ctx, p.host, holder.ID, holder.IsEntry(), note(holder))
		return Standing{holder, progress}, err
	})
	if !slices.ContainsFunc(answered, Standing.IsEntry) {
		for _, s := range answered {
			_ = p.revisions.PutInForce(s.InForce) // It is heard again next time.
		}
	}
	p.Manifest = p.InForce().Manifest
	return answered
}

func noNote(custody.Member) revisions.Note { return revisions.Note{} }

// genuine returns the holders that answer and, if they claim to be VMs, prove it.
func (p *Publisher) genuine(ctx context.Context, holders []dht.Holder) (members []custody.Member) {
	for _, holder := range keepAnswering(holders, func(holder dht.Holder) bool {
		ctx, cancel := context.WithTimeout(ctx, 2*entryPatience)
		defer cancel()
		return p.answers(ctx, holder.Member)
	}) {
		members = append(members, holder.Member)
	}
	slices.SortFunc(members, func(a, b custody.Member) int { return cmp.Or(a.Stage-b.Stage, cmp.Compare(a.ID, b.ID)) })
	return members
}

// pullRevisions brings Manifest up to date with an entry, which may have put a revision in force since the last command.
func (p *Publisher) pullRevisions(ctx context.Context, holders []dht.Holder) {
	ctx, cancel := context.WithTimeout(ctx, entryPatience)
	defer cancel()
	for _, h := range holders {
		if h.IsEntry() && p.host.IsConnected(h.ID) && p.revisions.Pull(ctx, p.host, h.ID) == nil {
			break
		}
	}
	p.Manifest = p.InForce().Manifest
}

// hearRevisions is pullRevisions from every holder, for a ring that may have no entry.
func (p *Publisher) hearRevisions(ctx context.Context, holders []dht.Holder) []Standing {
	return p.exchangeRevisions(ctx, p.genuine(ctx, holders), noNote)
}

// readFile returns a small file of the publisher's that a revision describes.
func (p *Publisher) readFile(name folder.Name, content manifest.Content) ([]byte, error) {
	path := p.dir.Path(name)
	if transfer.Check(path, content) != nil {
		return nil, fmt.Errorf("%s is missing or damaged; copy it from a backup, or from the folder of any entry", path)
	}
	return os.ReadFile(path)
}

func writeFile(dir folder.Dir, name folder.Name, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(dir.Path(name)), 0o700); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(dir.Path(name), data, 0o600), atomicfile.SyncDir(string(dir)))
}

// revise turns a recovered founder's folder, which has the shard or share of a revision, into one of that revision.
func (p *Publisher) revise(f *founder, r *revision.Revision) error {
	state := p.revisions.State()
	if state.Latest().Number == 0 {
		return nil
	}
	if r.Weights != "" {
		name, inner := folder.Shard, f.dir.OfWeights(r.Weights)
		if !r.Manifest.InRing(f.stage) {
			name = folder.Shares
		}
		if err := errors.Join(os.MkdirAll(string(inner), 0o700), os.Rename(f.dir.Path(name), inner.Path(name))); err != nil {
			return err
		}
	}
	for _, file := range entryFiles(r) {
		if f.stage != 0 {
			break
		}
		data, err := p.readFile(file.Name, file.Content)
		if err == nil {
			err = writeFile(f.dir, file.Name, data)
		}
		if err != nil {
			return err
		}
	}
	saved := state.Saved()
	if r.ID != saved.InForce { // It starts on an earlier one, until a rollback brings the ring back to that.
		if saved = (revision.Saved{Revisions: []revision.Proof{}, InForce: r.ID}); r.Number > 0 {
			saved.Revisions = append(saved.Revisions, r.Proof)
		}
	}
	saved.Floor, saved.Agreed = new(r.Pay(f.stage)), nil
	return f.dir.Write(folder.Revisions, saved)
}

// entryFiles are those that an entry needs besides its shard. The publisher's folder has them under the same names.
func entryFiles(r *revision.Revision) []transfer.File {
	return slices.DeleteFunc(transfer.Files(r, 0), func(f transfer.File) bool { return f.Name == folder.ShardOf(r) })
}
