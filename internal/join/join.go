// Package join turns an invite into a grant: the joiner's side and the entry's.
package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/directory"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/internal/signed"
	"github.com/gimbal/gimbal/internal/wire"
	"github.com/gimbal/gimbal/routing"
)

type manifestRequest struct {
	Model cid.Cid `json:"model"`
}

var manifestCall = wire.Call[manifestRequest, signed.Value[manifest.Description]]{
	Protocol: "/gimbal/manifest/1", MaxRequest: 1 << 10, MaxReply: manifest.MaxBytes,
	Timeout: time.Minute, Rate: wire.Rate{PerSecond: 1, Burst: 20}, MaxAtOnce: 64,
}

var redeemCall = wire.Call[custody.Application, custody.Grant]{
	Protocol: "/gimbal/redeem/1", MaxRequest: 8 << 10, MaxReply: 16 << 10,
	Timeout: 15 * time.Second, Rate: wire.Rate{PerSecond: 1, Burst: 20},
}

// A Request is a joiner's wish.
type Request struct {
	// Invite is the pasted line.
	Invite string
	// Peers are more addresses of the entry or of other peers.
	Peers []string
	// AsClient says which kind of invite the caller expects.
	AsClient bool
	// Fits says why the joiner cannot hold a stage, or nil if it can. Clients leave it out.
	Fits    func(m *manifest.Manifest, stage int) error
	Threads int
}

// Enter locks a folder, which must have joined already unless the request has an invite, and returns its membership and address book.
func Enter(ctx context.Context, dir folder.Dir, request Request) (self folder.Membership, book *p2p.Book, unlock func() error, err error) {
	var ticket *custody.Ticket
	lock := dir.Lock
	if request.Invite != "" {
		if ticket, err = parse(request); err != nil {
			return self, nil, nil, err
		}
		lock = dir.Create
	}
	// A process that was killed a moment ago may not have let go yet.
	if unlock, err = lock(ctx, 500*time.Millisecond); err != nil {
		return self, nil, nil, err
	}
	if self, book, err = enter(ctx, dir, ticket, request); err != nil {
		return self, nil, nil, errors.Join(err, unlock())
	}
	return self, book, unlock, nil
}

func parse(request Request) (*custody.Ticket, error) {
	ticket, err := custody.ParseTicket(request.Invite)
	switch {
	case err != nil:
		return nil, err
	case request.AsClient && ticket.Invite.Role != custody.Client:
		return nil, errors.New("this invite is for a holder; use it with `peernode serve --join`, or ask for one made with `peernode invite --client`")
	case !request.AsClient && ticket.Invite.Role == custody.Client:
		return nil, errors.New("this invite is for a client; use it with `peernode chat --join`")
	}
	return ticket, nil
}

func enter(ctx context.Context, dir folder.Dir, ticket *custody.Ticket, request Request) (self folder.Membership, book *p2p.Book, err error) {
	if book, err = p2p.OpenBook(dir); err != nil {
		return self, nil, err
	}
	self, err = dir.Membership()
	if err == nil {
		if err := checkRole(dir, self, ticket, request); err != nil {
			return self, nil, err
		}
	}
	if ticket != nil && (err != nil || self.Invite != ticket.Invite.ID) && !dir.Has(folder.Book) {
		if err := redeem(ctx, dir, book, ticket, request); err != nil {
			return self, nil, err
		}
		self, err = dir.Membership()
	}
	if err != nil {
		return self, nil, err
	}
	return self, book, notePeers(book, request.Peers, homeEntry(self, book), ticket)
}

// notePeers replaces the addresses given earlier for these peers, but only adds to those of the ticket, which may be nil.
func notePeers(book *p2p.Book, peers []string, entry peer.ID, ticket *custody.Ticket) error {
	given, err := p2p.ParsePeers(peers, entry)
	for _, contact := range given {
		if ticket != nil && contact.ID == ticket.Invite.Entry {
			contact.Addrs = append(contact.Addrs, ticket.Addrs...)
		}
		book.Give(contact)
	}
	book.AddEntry(entry)
	return err
}

// checkRole comes before any invite is redeemed, since a new grant replaces the folder's own, and a founder cannot get that again.
func checkRole(dir folder.Dir, self folder.Membership, ticket *custody.Ticket, request Request) error {
	switch {
	case request.AsClient && !self.IsClient():
		return fmt.Errorf("%s holds stage %d; chat from a folder of its own, with an invite made by `peernode invite --client`", dir, self.Stage)
	case !request.AsClient && self.IsClient():
		return fmt.Errorf("%s is a client's folder; serve from a folder of its own, with a holder's invite", dir)
	case ticket == nil || self.IsClient() || !ticket.Invite.Model.Equals(self.Manifest.CID):
		return nil
	case !slices.Contains(offered(self.Manifest, ticket.Invite), self.Stage):
		return fmt.Errorf("%s holds stage %d and keeps it for good, but this invite is for another; join with a new --dir", dir, self.Stage)
	case ticket.Invite.Entry == self.ID:
		return fmt.Errorf("%s is the entry that redeems this invite; keep it running without --join, and join with a new --dir", dir)
	}
	return nil
}

// homeEntry is the entry that an address without /p2p/ID stands for: the one that its invite names,
// or for a founder the one that the publisher wrote in its folder, which after a recovery is not the manifest's.
func homeEntry(self folder.Membership, book *p2p.Book) peer.ID {
	if invite, err := self.Grant.Invite.Open(self.Manifest.Publisher); err == nil && invite.Entry != self.Manifest.Publisher {
		return invite.Entry
	}
	if entries := book.Entries(); len(entries) > 0 {
		return entries[len(entries)-1]
	}
	return self.Manifest.Entry
}

func offered(m *manifest.Manifest, invite custody.Invite) []int {
	if invite.Role == custody.OpenHolder {
		return m.OpenStages()
	}
	if (invite.Role == custody.Holder || invite.Role == custody.AttestedHolder) && m.HasStage(invite.Stage) {
		return []int{invite.Stage}
	}
	return nil
}

func redeem(ctx context.Context, dir folder.Dir, book *p2p.Book, ticket *custody.Ticket, request Request) (err error) {
	key, id, err := dir.Key()
	if err != nil {
		return err
	}
	if held, err := dir.Manifest(); err == nil && !held.CID.Equals(ticket.Invite.Model) {
		return fmt.Errorf("%s belongs to another model (%s); join with a new --dir", dir, held.Name)
	}
	entry := ticket.Invite.Entry
	book.Give(p2p.Contact{ID: entry, Addrs: ticket.Addrs})
	if err := notePeers(book, request.Peers, entry, ticket); err != nil {
		return err
	}
	h, err := p2p.New(ctx, p2p.Config{Key: key, Book: book})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	m, err := fetchManifest(ctx, h, ticket)
	if err != nil {
		return err
	}
	dht, err := directory.Open(ctx, h, m, func(custody.Member) bool { return false })
	if err != nil {
		return err
	}
	defer func() { _ = dht.Close() }()
	stage, err := chooseStage(ctx, dir, dht, m, ticket.Invite, request)
	if err != nil {
		return err
	}
	application, err := ticket.Apply(id, stage)
	if err != nil {
		return err
	}
	var grant custody.Grant
	if ticket.Invite.Role == custody.AttestedHolder {
		grant, err = application.BindOwn(m, key)
	} else {
		grant, err = bindAt(ctx, h, entry, application)
	}
	if err != nil {
		return err
	}
	if member, err := grant.Verify(m); err != nil || member.ID != id || member.Invite != ticket.Invite.ID {
		return errors.Join(errors.New("the entry returned a grant that is not ours; tell the publisher"), err)
	}
	if err := dir.Write(folder.Manifest, m.Signed); err != nil {
		return err
	}
	return dir.Write(folder.Grant, grant)
}

func bindAt(ctx context.Context, h *p2p.Host, entry peer.ID, application custody.Application) (custody.Grant, error) {
	if err := h.Dial(ctx, entry); err != nil {
		return custody.Grant{}, unreachable(err)
	}
	grant, err := redeemCall.Do(ctx, h, entry, application)
	if wire.CodeOf(err) != "" {
		err = fmt.Errorf("the entry refused the invite: %w", err)
	} else if err != nil {
		err = fmt.Errorf("the entry did not answer (%w); run the same command again, with the same --dir", err)
	}
	return grant, err
}

func unreachable(err error) error {
	return fmt.Errorf("cannot reach the invite's entry (%w); check that it is running, or give its address with --peer. The invite is not used up", err)
}

// fetchManifest asks the entry, or any other known peer if the entry has moved.
func fetchManifest(ctx context.Context, h *p2p.Host, ticket *custody.Ticket) (*manifest.Manifest, error) {
	source := ticket.Invite.Entry
	if err := h.Dial(ctx, source); err != nil {
		others := h.Book.Peers()
		at := slices.IndexFunc(others, func(id peer.ID) bool { return id != source && h.Dial(ctx, id) == nil })
		if at < 0 {
			return nil, unreachable(err)
		}
		source = others[at]
	}
	value, err := manifestCall.Do(ctx, h, source, manifestRequest{Model: ticket.Invite.Model})
	if err != nil {
		return nil, fmt.Errorf("fetching the model's manifest: %w", err)
	}
	m, err := manifest.Verify(value)
	if err == nil && (!m.CID.Equals(ticket.Invite.Model) || m.Publisher != ticket.Publisher()) {
		err = errors.New("the invite was not written by this model's publisher; ask the publisher for a new one")
	}
	return m, err
}

// chooseStage checks that the stage fits before the invite is used up.
func chooseStage(ctx context.Context, dir folder.Dir, dht *directory.Directory, m *manifest.Manifest, invite custody.Invite, request Request) (int, error) {
	if invite.Role == custody.Client {
		return custody.NoStage, nil
	}
	stages := offered(m, invite)
	if held, err := dir.Membership(); err == nil {
		stages = []int{held.Stage}
	}
	var fitting []int
	tooBig := errors.New("the invite names no stage of this model; upgrade peernode, or ask the publisher for a new one")
	for _, stage := range stages {
		if tooBig = request.Fits(m, stage); tooBig == nil {
			fitting = append(fitting, stage)
		}
	}
	if len(fitting) == 0 {
		return 0, tooBig
	}
	if len(stages) == 1 {
		return stages[0], nil
	}
	holders, err := dht.Everyone(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot ask the network which stage is weakest: %w", err)
	}
	// The choice is for good, and a stage with no holder has nobody to give its shard.
	sponsored := slices.DeleteFunc(slices.Clone(fitting), func(stage int) bool {
		return !slices.ContainsFunc(holders, func(h directory.Holder) bool { return h.Stage == stage })
	})
	if len(sponsored) == 0 {
		return 0, fmt.Errorf("no holder of the open stages that fit this machine, %v, is running to give its shard; try again later, or tell the publisher", fitting)
	}
	return routing.Weakest(sponsored, directory.Capacities(holders), request.Threads), nil
}
