package publish

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

const (
	// DefaultInviteLife is how long an invite may wait to be redeemed.
	DefaultInviteLife = 24 * time.Hour
	// defaultCreditTokens is what a client may spend, at the manifest's price.
	defaultCreditTokens = 10_000_000

	// An invite is pasted into mail and chats, so it stays short.
	maxInviteAddrs = 6
)

// An Offer describes an invite.
type Offer struct {
	Role custody.Role
	// Stage, for a holder, may be a seat's number, and is nil to choose the weakest.
	Stage *int
	// Operator is required for a holder, but that of a shielded entry, and for a tuner.
	Operator string
	// Credit, for a client, is nil for ten million tokens' worth.
	Credit *uint64
	// Cap, unless zero, lets any number of clients share the invite. Each may spend Credit, and all together Cap.
	Cap uint64
	// Tune lets a client train.
	Tune bool
	// Life is 0 for DefaultInviteLife.
	Life time.Duration
	// Entry, unless empty, is the entry to name, whether or not it is running.
	Entry p2p.Contact
}

// An Invitation is a written invite.
type Invitation struct {
	custody.Invite
	// Line is secret, and is what the joiner pastes.
	Line string
	// Notes are for the publisher.
	Notes []string
}

// Invite writes an invite. It needs the network only to choose a stage, and uses it if it can.
func (p *Publisher) Invite(ctx context.Context, offer Offer) (Invitation, error) {
	var result Invitation
	if offer.Entry.ID == "" && (offer.Role == custody.Holder || offer.Tune || p.Latest() != p.InForce()) {
		asking, cancel := context.WithTimeout(ctx, entryPatience)
		_, _ = p.survey(asking) // For what it adds to the book, and the price. An invite can be written offline.
		cancel()
	}
	invite, err := p.draft(offer)
	if err != nil {
		return result, err
	}
	if invite.Role == custody.Holder {
		if invite.Stage, err = p.chooseStage(ctx, offer.Stage, invite.Operator); err != nil {
			return result, err
		}
		if p.Manifest.IsAttested(invite.Stage) {
			if offer.Life != 0 {
				return result, errors.New("an invite to an attested stage does not expire; leave out --expires, and revoke it when you are done")
			}
			invite.Role, invite.Expires = custody.AttestedHolder, time.Time{}
		} else if invite.Stage == 0 && p.Manifest.Shielded {
			result.Notes = append(result.Notes, "This invite gives out the shielded entry, which sees prompts and admits peers. Use it only on your own machines.")
		} else if p.Manifest.NeedsApproval(invite.Stage) {
			result.Notes = append(result.Notes, fmt.Sprintf("The first to join stage %d founds it. Any other waits until most of its holders have run `peernode approve`.", invite.Stage))
		}
	}
	if invite.Tune {
		result.Notes = append(result.Notes, "Whoever trains can probe the model. Give this only to someone you trust.")
	}
	entry := offer.Entry
	if entry.ID == "" {
		var note string
		if entry, note, err = p.chooseEntry(ctx); err != nil {
			return result, err
		} else if note != "" {
			result.Notes = append(result.Notes, note)
		}
	}
	if p.revoked.Has(entry.ID) {
		return result, errors.New("no entry that is still a member can be found; give one's address with --peer")
	}
	invite.Entry = entry.ID
	ticket, err := custody.NewTicket(p.key, invite, entry.Addrs[:min(len(entry.Addrs), maxInviteAddrs)], rand.Reader)
	if err != nil {
		return result, err
	}
	result.Invite = ticket.Invite
	if result.Line, err = ticket.Line(); err != nil {
		return result, err
	}
	record := issued{ID: result.ID, Role: invite.Role, Stage: invite.Stage, Operator: invite.Operator, Expires: result.Expires}
	if invite.Role == custody.Client {
		record.Tune, record.Credit, record.Cap = &invite.Tune, &invite.Credit, invite.Cap
	}
	p.book.Invites = append(p.book.Invites, record)
	if err := p.dir.Write(folder.Book, p.book); err != nil {
		return result, err
	}
	p.tellOfInvites(ctx, entry.ID)
	return result, nil
}

func (p *Publisher) draft(offer Offer) (invite custody.Invite, err error) {
	m := p.Manifest
	switch {
	case offer.Life < 0:
		return invite, errors.New("--expires must be positive")
	case offer.Cap > 0 && (offer.Role != custody.Client || offer.Tune):
		return invite, errors.New("only an invite for plain clients can be shared; give --cap with --client, and invite each tuner by name")
	case offer.Cap > 0 && m.Chain != nil:
		return invite, errors.New("this model is paid for on a chain, where each client deposits its own credit and no cap applies; leave out --cap, and invite each client")
	case offer.Cap > 0 && (offer.Credit == nil || *offer.Credit == 0 || *offer.Credit > offer.Cap):
		return invite, errors.New("a shared invite needs --credit, which is each person's allowance, above 0 and no more than --cap, which is for all of them together")
	case offer.Role == custody.OpenHolder && len(m.OpenStages()) == 0:
		return invite, fmt.Errorf("this model has no open stage; invite an operator with %s, or publish again with --open", p.placeFlags())
	}
	invite = custody.Invite{Model: m.CID, Role: offer.Role, Expires: time.Now().Add(cmp.Or(offer.Life, DefaultInviteLife)).Round(time.Millisecond)}
	if offer.Role == custody.Client {
		invite.Credit = *cmp.Or(offer.Credit, new(min(m.Prices.Token, 1<<39)*defaultCreditTokens))
		invite.Tune, invite.Cap = offer.Tune, offer.Cap
	}
	if invite.Operator, err = cleanOperator(offer.Operator); err != nil {
		return invite, err
	}
	shieldedEntry := offer.Stage != nil && *offer.Stage == 0 && m.Shielded && !m.IsAttested(0)
	switch {
	case invite.Operator == "" && shieldedEntry:
		invite.Operator = OwnOperator
	case invite.Operator == "" && (invite.Role == custody.Holder || invite.Tune):
		return invite, fmt.Errorf("say whom the invite is for with --operator NAME, so that nobody gets two parts of the model; "+
			"always use one name for one person, and %s for yourself", OwnOperator)
	case invite.Tune:
		err = p.checkTuner(invite.Operator)
	}
	return invite, err
}
