package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/routing/dht"
)

// Targets turns what a publisher types into the IDs to revoke. Each name is a peer ID, an address that ends in one,
// or an invite; an operator stands for every invite written for it.
func (p *Publisher) Targets(names []string, operator string) ([]peer.ID, error) {
	var ids []peer.ID
	for _, name := range names {
		id, err := p.target(name)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	if operator == "" {
		return ids, nil
	}
	operator, err := cleanOperator(operator)
	named := len(ids)
	for _, invite := range p.book.Invites {
		if invite.Operator == operator && operator != "" {
			ids = append(ids, invite.ID)
		}
	}
	if err == nil && len(ids) == named {
		err = fmt.Errorf("no invite was written for operator %q; `peernode members` lists them", operator)
	}
	return ids, err
}

func (p *Publisher) target(name string) (peer.ID, error) {
	bare := strings.Trim(name, " \t\r\n\"',")
	if id, err := peer.Decode(bare[strings.LastIndex(bare, "/")+1:]); err == nil {
		return id, nil
	}
	ticket, err := custody.ParseTicket(name)
	switch {
	case err != nil && strings.Contains(strings.ToLower(name), "gimbal"):
		return "", err
	case err != nil:
		return "", errors.New("name a whole peer ID, the end of one as `peernode members` and `peernode status` show it, or a whole invite; for a person, use --operator")
	case !ticket.Invite.Model.Equals(p.Manifest.CID):
		return "", errors.New("that invite is for another model; give --dir the folder of the publisher that wrote it")
	}
	return ticket.Invite.ID, nil
}

// A Delivery says how far revocations got.
type Delivery struct {
	// Running counts the advertised holders that they end.
	Running int
	// Entries that remain members have saved them. Missed ones did not answer, and hear from other peers when they are back.
	Entries, Missed int
	// Stopped are the revoked tuners' versions, and Kept those of theirs that are still served.
	Stopped, Kept []string
}

// Revoke signs and saves revocations, and delivers all that the publisher has ever made.
// Unless forced, it refuses to remove the last running holder of a seat, or of a stage, whose neighbours would erase its last links.
func (p *Publisher) Revoke(ctx context.Context, ids []peer.ID, force bool) (Delivery, error) {
	holders, surveyErr := p.survey(ctx)
	var targets, entries, others []dht.Holder
	for _, h := range holders {
		switch {
		case isAmong(h.Member, ids):
			targets = append(targets, h)
		case h.IsEntry():
			entries = append(entries, h)
		default:
			others = append(others, h)
		}
	}
	for _, target := range targets {
		if !force && !p.anyAnswers(ctx, slices.Concat(entries, others), target.Stage) {
			return Delivery{}, p.lastHolderError(ctx, others, target.Stage)
		}
	}
	if err := p.saveRevocations(ids); err != nil {
		return Delivery{}, err
	}
	told, err := p.deliver(ctx, entries)
	delivery := Delivery{Running: len(targets), Entries: told, Missed: len(entries) - told}
	// Entries tell the holders. A revoked entry might not, and an absent one cannot, so then the holders are told directly.
	if told == 0 || slices.ContainsFunc(targets, func(h dht.Holder) bool { return h.IsEntry() }) {
		direct, _ := p.deliver(ctx, others) // They pass it on, to entries too.
		told += direct
		_, _ = p.deliver(ctx, targets) // An honest one stops.
	}
	if told == 0 {
		return delivery, errors.Join(errors.New("the revocation is saved but not yet in force, since no peer could be reached; run `peernode revoke` again when an entry is running, with --peer if it has moved"), surveyErr, err)
	}
	catalogue, err := p.exchangeVersions(ctx, slices.Concat(entries, others), false)
	if err != nil && !errors.Is(err, errNoPeer) { // There may be no other peer than those revoked.
		return delivery, fmt.Errorf("the revocation is in force, but which versions it stops is not known: %w", err)
	}
	for _, v := range catalogue.Stored() {
		switch {
		case !p.revoked.Covers(v.Tuner) || len(ids) > 0 && !isAmong(v.Tuner, ids):
		case v.Kept():
			delivery.Kept = append(delivery.Kept, v.Name)
		default:
			delivery.Stopped = append(delivery.Stopped, v.Name)
		}
	}
	return delivery, nil
}

func (p *Publisher) lastHolderError(ctx context.Context, remaining []dht.Holder, stage int) error {
	outcome := "only `peernode recover` can mend the ring"
	if p.Manifest.Untrained {
		outcome = "the model is lost for good"
	}
	if others := otherSeats(p.Manifest.Description, stage); others != nil && p.anyAnswers(ctx, remaining, others[0]) && p.anyAnswers(ctx, remaining, others[1]) {
		outcome = "nothing is answered until the seat has a new one"
	}
	return fmt.Errorf("that is the last running holder of %s, and without it %s; invite another holder first, or pass --force", p.Manifest.StageName(stage), outcome)
}

func isAmong(m custody.Member, ids []peer.ID) bool {
	return slices.Contains(ids, m.ID) || slices.Contains(ids, m.Invite)
}

// anyAnswers dials, because a killed holder's record lasts some minutes more.
func (p *Publisher) anyAnswers(ctx context.Context, holders []dht.Holder, stage int) bool {
	return slices.ContainsFunc(holders, func(h dht.Holder) bool { return h.Stage == stage && p.answers(ctx, h.Member) })
}

func (p *Publisher) saveRevocations(ids []peer.ID) error {
	for _, id := range ids {
		value, err := signed.Sign(p.key, custody.Revocation{Model: p.Manifest.CID, ID: id})
		if err != nil {
			return err
		}
		if _, err := p.revoked.Add(p.Manifest, value); err != nil {
			return err
		}
	}
	p.book.Revocations = p.revoked.All()
	return p.dir.Write(folder.Book, p.book)
}

// deliver returns how many of the holders have saved the revocations, and the first failure.
func (p *Publisher) deliver(ctx context.Context, holders []dht.Holder) (int, error) {
	genuine, err := askEach(holders, func(holder dht.Holder) (bool, error) {
		if err := p.host.Dial(ctx, holder.ID); err != nil {
			return false, err
		}
		if err := roster.Deliver(ctx, p.host, holder.ID, p.book.Revocations); err != nil {
			return false, err
		}
		return !holder.Attested || p.answers(ctx, holder.Member), nil // Without a report, it may be only someone with a VM's invite.
	})
	return len(slices.DeleteFunc(genuine, func(is bool) bool { return !is })), err
}
