package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/routing/dht"
)

var errNoPeer = errors.New("no peer could be reached; run the command again when one is running, with --peer if it has moved")

// Versions returns the tuned versions as the ring has them, each with its Fault if an entry answers. It delivers earlier rulings again.
func (p *Publisher) Versions(ctx context.Context) (*versions.Catalogue, error) {
	holders, _ := p.survey(ctx) // Finding none is reported below.
	catalogue, err := p.exchangeVersions(ctx, holders, false)
	if err == nil && !slices.ContainsFunc(holders, func(h dht.Holder) bool {
		return h.IsEntry() && p.host.IsConnected(h.ID) && catalogue.Survey(ctx, p.host, h.ID) == nil
	}) {
		catalogue.SetFault("no entry answers")
	}
	return catalogue, err
}

// RuleOnVersion has a version served whatever becomes of its tuner, or else removes it and frees its name.
func (p *Publisher) RuleOnVersion(ctx context.Context, name string, keep bool) error {
	return p.rule(ctx, keep, func(catalogue *versions.Catalogue) ([]versions.Version, error) {
		v, _ := catalogue.Named(versions.Clean(name))
		if !v.Owned() || keep && v.Removed() {
			return nil, fmt.Errorf("there is no tuned version named %.80q; `peernode models` lists them", name)
		}
		return []versions.Version{v}, nil
	})
}

// KeepVersionsOf keeps those that were tuned under some keys or invites, so that revoking them stops none.
func (p *Publisher) KeepVersionsOf(ctx context.Context, ids []peer.ID) error {
	if len(ids) == 0 {
		return errors.New("--keep-versions needs to know whose; name a tuner, or use --operator")
	}
	return p.rule(ctx, true, func(catalogue *versions.Catalogue) ([]versions.Version, error) {
		return slices.DeleteFunc(catalogue.Stored(), func(v versions.Version) bool { return v.Kept() || !isAmong(v.Tuner, ids) }), nil
	})
}

// rule hears the ring first, since keeping a version that has been replaced would lose the new one.
func (p *Publisher) rule(ctx context.Context, keep bool, choose func(*versions.Catalogue) ([]versions.Version, error)) error {
	holders, _ := p.survey(ctx) // Finding none is reported below.
	catalogue, err := p.exchangeVersions(ctx, holders, true)
	if err != nil {
		return fmt.Errorf("nothing was changed, since %w", err)
	}
	chosen, err := choose(catalogue)
	for _, v := range chosen {
		err = errors.Join(err, catalogue.Rule(p.key, v, keep))
	}
	if err != nil || len(chosen) == 0 {
		return err
	}
	if err := catalogue.Save(p.dir); err != nil {
		return err
	}
	if _, err := p.exchangeVersions(ctx, holders, false); err != nil {
		return fmt.Errorf("the decision is saved but not yet in force, since %w", err)
	}
	return nil
}

func (p *Publisher) loadVersions() (*versions.Catalogue, error) {
	return versions.Load(p.dir, p.Manifest, p.revoked.Covers)
}

// exchangeVersions brings the folder's catalogue and the ring's together. It turns to the holders of later stages if no entry answers, or all is set.
// With errNoPeer, it returns the folder's own.
func (p *Publisher) exchangeVersions(ctx context.Context, holders []dht.Holder, all bool) (*versions.Catalogue, error) {
	catalogue, err := p.loadVersions()
	if err != nil {
		return nil, err
	}
	isEntry := func(h dht.Holder) bool { return h.IsEntry() }
	told := p.tell(ctx, catalogue, slices.DeleteFunc(slices.Clone(holders), func(h dht.Holder) bool { return !isEntry(h) }))
	if len(told) == 0 || all {
		told = append(told, p.tell(ctx, catalogue, slices.DeleteFunc(slices.Clone(holders), isEntry))...)
	}
	if len(told) == 0 {
		return catalogue, errNoPeer
	}
	return catalogue, catalogue.Save(p.dir)
}

// tell returns the holders that have saved what the publisher has signed, and given what they know.
func (p *Publisher) tell(ctx context.Context, catalogue *versions.Catalogue, holders []dht.Holder) []dht.Holder {
	return keepAnswering(holders, func(holder dht.Holder) bool {
		return p.answers(ctx, holder.Member) && catalogue.Deliver(ctx, p.host, holder.ID) == nil
	})
}
