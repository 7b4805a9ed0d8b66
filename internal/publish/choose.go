package publish

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/routing/dht"
)

const entryPatience = 5 * time.Second

func (p *Publisher) chooseStage(ctx context.Context, wanted *int, operator string) (int, error) {
	if wanted != nil {
		return *wanted, p.checkStage(operator, *wanted)
	}
	if stage, ok := p.book.stageOf(operator); ok {
		return stage, nil
	}
	holders, err := p.survey(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot ask the network which stage is weakest (%w); start the entry, or choose one with %s", err, p.placeFlags())
	}
	// A stage with no holder left has nobody to sponsor a joiner, so it is left out. The entry repairs a seat from the other two,
	// and an untrained stage's first holder founds it.
	held := func(stage int) bool {
		return slices.ContainsFunc(holders, func(h dht.Holder) bool { return h.Stage == stage })
	}
	var candidates []int
	for stage := 1; p.Manifest.HasStage(stage); stage++ {
		others := otherSeats(p.Manifest.Description, stage)
		if !p.Manifest.IsAttested(stage) && (held(stage) || p.Manifest.Untrained || others != nil && held(others[0]) && held(others[1])) {
			candidates = append(candidates, stage)
		}
	}
	if len(candidates) == 0 {
		return 0, fmt.Errorf("no holder of a stage after the entry is running, so none can sponsor a joiner; start the founders, or choose with %s, which an attested stage needs", p.placeFlags())
	}
	if len(candidates) == 1 {
		return candidates[0], p.checkStage(operator, candidates[0])
	}
	candidates = slices.DeleteFunc(candidates, func(stage int) bool { return p.checkStage(operator, stage) != nil }) // At most the last, for a tuner.
	return routing.Weakest(candidates, append(dht.Capacities(holders), p.expected(holders)...), 0), nil
}

func (p *Publisher) placeFlags() string {
	if len(p.Manifest.Blind) > 0 {
		return "--seat or --stage"
	}
	return "--stage"
}

// otherSeats returns the two seats that share a blind stage with one, or nil for one of the ring's stages.
func otherSeats(d manifest.Description, stage int) (others []int) {
	seat, ok := d.Seat(stage)
	for number := 1; ok && number <= manifest.Seats; number++ {
		if number != seat.Number {
			others = append(others, d.SeatStage(manifest.Seat{Blind: seat.Blind, Number: number}))
		}
	}
	return others
}

// expected counts each invite that may yet be redeemed as another of its stage's holders, so that a batch of invites spreads out.
func (p *Publisher) expected(holders []dht.Holder) []routing.Capacity {
	var capacities []routing.Capacity
	for _, invite := range p.book.Invites {
		pending := invite.Role == custody.Holder && time.Now().Before(invite.Expires) && !p.revoked.Has(invite.ID) &&
			!slices.ContainsFunc(holders, func(h dht.Holder) bool { return h.Invite == invite.ID })
		if at := slices.IndexFunc(holders, func(h dht.Holder) bool { return h.Stage == invite.Stage }); pending && at >= 0 {
			capacities = append(capacities, holders[at].Capacity)
		} else if pending {
			capacities = append(capacities, routing.Capacity{Stage: invite.Stage})
		}
	}
	return capacities
}

// chooseEntry prefers a running entry whose address the publisher gave most recently.
func (p *Publisher) chooseEntry(ctx context.Context) (entry p2p.Contact, note string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, entryPatience)
	defer cancel()
	advertised, _ := p.directory.Holders(ctx, 0, p2p.MaxEntries) // An invite can be written offline.
	known := p.host.Book.Peers()
	rank := func(id peer.ID) int { return (slices.Index(known, id) + len(known) + 1) % (len(known) + 1) }
	slices.SortFunc(advertised, func(a, b dht.Holder) int { return rank(a.ID) - rank(b.ID) })
	for _, holder := range advertised {
		if p.answers(ctx, holder.Member) {
			p.book.Answered = holder.ID
			return p.contact(holder.ID), "", nil
		}
	}
	candidates := slices.DeleteFunc([]peer.ID{p.book.Answered, p.homeEntry()}, func(id peer.ID) bool { return id == "" || p.revoked.Has(id) || p.hasLeft(id) })
	if len(candidates) == 0 {
		return entry, "", errors.New("no entry that is still a member can be found, since those that this folder knows have left or are revoked; start another, and give --peer its address with its /p2p/ID")
	}
	if entry = p.contact(candidates[0]); len(entry.Addrs) == 0 {
		return entry, "No address is known for the entry, so the joiner must add --peer ADDRESS. Start the entry first, or pass --peer here, to spare them that.", nil
	}
	if !p.host.IsConnected(entry.ID) {
		note = "The entry did not answer. The invite works once it runs at " + entry.Addrs[0] + ". If it has left, start another entry and write a new invite."
	}
	return entry, note, nil
}

// hasLeft knows only of a founding entry whose folder is still beside the publisher's.
func (p *Publisher) hasLeft(entry peer.ID) bool {
	dir := folder.Dir(StageDir(filepath.Join(string(p.dir), ".."), 0))
	_, id, _ := dir.Key()
	return id == entry && dir.IsRetired()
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
