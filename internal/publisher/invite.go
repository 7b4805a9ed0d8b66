package publisher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/directory"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/routing"
)

const (
	// DefaultInviteLife is how long an invite may wait to be redeemed.
	DefaultInviteLife = 24 * time.Hour
	// defaultCreditTokens is what a client may spend at each entry, at the manifest's price.
	defaultCreditTokens = 10_000_000

	// An invite is pasted into mail and chats, so it stays short.
	maxInviteAddrs = 6
	entryPatience  = 5 * time.Second
)

// An Offer describes an invite.
type Offer struct {
	Role custody.Role
	// Stage, for a holder, is nil to choose the weakest.
	Stage    *int
	Operator string
	// Credit, for a client, is nil for ten million tokens' worth.
	Credit *uint64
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

// Invite writes an invite. It needs the network only to choose a stage.
func (p *Publisher) Invite(ctx context.Context, offer Offer) (Invitation, error) {
	var result Invitation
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
			invite.Operator = ownOperator
			result.Notes = append(result.Notes, "This invite gives out the shielded entry, which sees prompts and admits peers. Use it only on your own machines.")
		}
	}
	if invite.Tune {
		result.Notes = append(result.Notes, "Whoever trains can probe the model, and can replace or remove any version. Give this only to someone you trust.")
	}
	entry := offer.Entry
	if entry.ID == "" {
		var note string
		if entry, note = p.chooseEntry(ctx); note != "" {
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
	p.book.Invites = append(p.book.Invites, issued{ID: result.ID, Role: invite.Role, Stage: invite.Stage, Operator: invite.Operator, Expires: result.Expires})
	return result, p.dir.Write(folder.Book, p.book)
}

func (p *Publisher) draft(offer Offer) (invite custody.Invite, err error) {
	m := p.Manifest
	switch {
	case offer.Life < 0:
		return invite, errors.New("--expires must be positive")
	case offer.Role == custody.OpenHolder && len(m.OpenStages()) == 0:
		return invite, errors.New("this model has no open stage; invite an operator with --stage, or publish again with --open")
	}
	invite = custody.Invite{Model: m.CID, Role: offer.Role, Expires: time.Now().Add(cmp.Or(offer.Life, DefaultInviteLife)).Round(time.Millisecond)}
	if offer.Role == custody.Client {
		invite.Credit = *cmp.Or(offer.Credit, new(min(m.Prices.Token, 1<<39)*defaultCreditTokens))
		invite.Tune = offer.Tune
	}
	invite.Operator, err = cleanOperator(offer.Operator)
	return invite, err
}

func (p *Publisher) chooseStage(ctx context.Context, wanted *int, operator string) (int, error) {
	if wanted != nil {
		return *wanted, p.checkStage(operator, *wanted)
	}
	if stage, ok := p.stageOf(operator); ok {
		return stage, nil
	}
	holders, err := p.survey(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot ask the network which stage is weakest (%w); start the entry, or choose one with --stage", err)
	}
	// A stage with no holder left has nobody to sponsor a joiner, so it comes last.
	var candidates []int
	for stage := 1; stage < len(p.Manifest.Stages); stage++ {
		if !p.Manifest.IsAttested(stage) && slices.ContainsFunc(holders, func(h directory.Holder) bool { return h.Stage == stage }) {
			candidates = append(candidates, stage)
		}
	}
	if len(candidates) == 0 {
		return 0, errors.New("no holder of a stage after the entry is running, so none can sponsor a joiner; start the founders, or choose a stage with --stage, which an attested one needs")
	}
	return routing.Weakest(candidates, append(directory.Capacities(holders), p.expected(holders)...), 0), nil
}

// expected counts each invite that may yet be redeemed as another of its stage's holders, so that a batch of invites spreads out.
func (p *Publisher) expected(holders []directory.Holder) []routing.Capacity {
	var capacities []routing.Capacity
	for _, invite := range p.book.Invites {
		pending := invite.Role == custody.Holder && time.Now().Before(invite.Expires) && !p.revoked.Has(invite.ID) &&
			!slices.ContainsFunc(holders, func(h directory.Holder) bool { return h.Invite == invite.ID })
		if at := slices.IndexFunc(holders, func(h directory.Holder) bool { return h.Stage == invite.Stage }); pending && at >= 0 {
			capacities = append(capacities, holders[at].Capacity)
		}
	}
	return capacities
}

// chooseEntry prefers a running entry whose address the publisher gave most recently.
func (p *Publisher) chooseEntry(ctx context.Context) (entry p2p.Contact, note string) {
	ctx, cancel := context.WithTimeout(ctx, entryPatience)
	defer cancel()
	advertised, _ := p.directory.Holders(ctx, 0, p2p.MaxEntries) // An invite can be written offline.
	known := p.host.Book.Peers()
	rank := func(id peer.ID) int { return (slices.Index(known, id) + len(known) + 1) % (len(known) + 1) }
	slices.SortFunc(advertised, func(a, b directory.Holder) int { return rank(a.ID) - rank(b.ID) })
	for _, holder := range advertised {
		if p.answers(ctx, holder.Member) {
			return p.contact(holder.ID), ""
		}
	}
	if entry = p.contact(p.homeEntry()); len(entry.Addrs) == 0 {
		return entry, "No address is known for the entry, so the joiner must add --peer ADDRESS. Start the entry first, or pass --peer here, to spare them that."
	}
	if !p.host.IsConnected(entry.ID) {
		note = "The entry did not answer. The invite works once it runs at " + entry.Addrs[0] + "."
	}
	return entry, note
}

// contact puts the addresses that the publisher gave before those that the peer reports.
func (p *Publisher) contact(id peer.ID) p2p.Contact {
	contact := p2p.NewContact(id, p.host.Book.Given(id))
	for _, addr := range p2p.NewContact(id, append(p.host.Peerstore().Addrs(id), p.host.Book.Addrs(func(other peer.ID) bool { return other == id })...)).Addrs {
		if !slices.Contains(contact.Addrs, addr) {
			contact.Addrs = append(contact.Addrs, addr)
		}
	}
	return contact
}
