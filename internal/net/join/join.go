// Package join turns an invite into a grant: the joiner's side and the entry's.
package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
)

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
	// OpenDirectory is dht.OpenToJoin.
	OpenDirectory func(*p2p.Host, *manifest.Manifest) (Directory, error)
	// Transports are as in p2p.Config.
	Transports []libp2p.Option
}

// A Directory knows the model's holders. While it is open, the host also finds an entry that has moved.
type Directory interface {
	// Weakest returns the stage, of those given, that most needs a holder with so many threads.
	Weakest(ctx context.Context, stages []int, threads int) (int, error)
	Close() error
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
	if request.AsClient && !dir.Has(folder.Shard) && !dir.Has(folder.Links) {
		unlock, err = dir.TakeTurn(ctx, lock)
	} else { // A process that was killed a moment ago may not have let go yet.
		unlock, err = lock(ctx, 500*time.Millisecond)
	}
	if err != nil {
		return self, nil, nil, err
	}
	if self, book, err = enter(ctx, dir, ticket, request); err != nil {
		return self, nil, nil, errors.Join(err, unlock())
	}
	return self, book, unlock, nil
}

// FolderFor returns the folder, of dir and those of its further models, that an invite belongs in. It may be yet to be made.
// Enter says what is wrong with an invite or a folder.
func FolderFor(dir folder.Dir, invite string) folder.Dir {
	ticket, err := custody.ParseTicket(invite)
	if err != nil {
		return dir
	}
	if self, err := dir.Membership(); err != nil || self.IsClient() && ticket.Invite.Role != custody.Client {
		return dir
	}
	return dir.For(ticket.Invite.Model)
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
	if _, err := dir.Manifest(); err != nil && dir.Has(folder.Grant) {
		_ = refetchManifest(ctx, dir, book, request) // Membership says what to do if it fails.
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
		return fmt.Errorf("%s holds %s; use a client's invite in a folder of its own, or leave out --join to spend what this one has earned", dir, self.Manifest.StageName(self.Stage))
	case !request.AsClient && self.IsClient():
		return fmt.Errorf("%s is a client's folder; serve from a folder of its own, with a holder's invite", dir)
	case ticket == nil || self.IsClient() || !ticket.Invite.Model.Equals(self.Manifest.CID):
		return nil
	case !slices.Contains(offered(self.Manifest, ticket.Invite), self.Stage):
		return errOtherStage(dir, self.Manifest, self.Stage)
	case ticket.Invite.Entry == self.ID && ticket.Invite.ID != self.Invite:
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
