package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
)

type redemption struct {
	custody.Application
	// Earlier is the grant that a client has had until now, whose credit it keeps.
	Earlier *custody.Grant `json:"earlier,omitempty"`
}

var redeemCall = wire.Call[redemption, custody.Grant]{
	Protocol: wire.ID("redeem"), MaxRequest: 16 << 10, MaxReply: 16 << 10,
	Timeout: 15 * time.Second, Rate: wire.Rate{PerSecond: 1, Burst: 20},
}

func redeem(ctx context.Context, dir folder.Dir, book *p2p.Book, ticket *custody.Ticket, request Request) (err error) {
	key, id, err := dir.Key()
	if err != nil {
		return err
	}
	m, err := dir.Manifest()
	if err == nil && !m.CID.Equals(ticket.Invite.Model) {
		return fmt.Errorf("%s belongs to another model (%s); join with a new --dir", dir, m.Name)
	}
	entry := ticket.Invite.Entry
	if entry != id {
		book.Give(p2p.Contact{ID: entry, Addrs: ticket.Addrs})
	}
	if err := notePeers(book, request.Peers, entry, ticket); err != nil {
		return err
	}
	h, err := p2p.New(p2p.Config{Key: key, Book: book, Transports: request.Transports})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	if m == nil || entry != id {
		if m, err = fetchManifest(ctx, h, ticket); err != nil {
			return err
		}
	}
	directory, err := request.OpenDirectory(h, m)
	if err != nil {
		return err
	}
	defer func() { _ = directory.Close() }()
	stage, err := chooseStage(ctx, dir, directory, m, ticket.Invite, request)
	if err != nil {
		return err
	}
	application, err := ticket.Apply(id, stage)
	if err != nil {
		return err
	}
	asked := redemption{Application: application}
	earlier, err := dir.Membership()
	if err == nil && earlier.IsClient() {
		asked.Earlier = &earlier.Grant
	}
	var grant custody.Grant
	switch {
	case ticket.Invite.Role == custody.AttestedHolder:
		grant, err = application.BindOwn(m, key)
	case entry == id:
		grant, err = bindHere(dir, m, key, id, application)
	default:
		grant, err = bindAt(ctx, h, entry, asked)
	}
	if err != nil {
		return err
	}
	if member, err := grant.Verify(m); err != nil || member.ID != id || member.Invite != ticket.Invite.ID {
		return errors.Join(errors.New("the entry returned a grant that is not ours; tell the publisher"), err)
	}
	if asked.Earlier != nil {
		if err := dir.KeepGrants(earlier.Grant, grant); err != nil {
			return err
		}
	}
	if asked.Earlier != nil && earlier.Tune && !ticket.Invite.Tune { // The entry has the new credit, and the right to tune stays.
		return nil
	}
	if err := dir.Write(folder.Manifest, m.Signed); err != nil {
		return err
	}
	return dir.Write(folder.Grant, grant)
}

func bindAt(ctx context.Context, h *p2p.Host, entry peer.ID, asked redemption) (custody.Grant, error) {
	if err := h.Dial(ctx, entry); err != nil {
		return custody.Grant{}, unreachable(err)
	}
	grant, err := redeemCall.Do(ctx, h, entry, asked)
	if wire.CodeOf(err) != "" {
		err = fmt.Errorf("the entry refused the invite: %w", err)
	} else if err != nil {
		err = fmt.Errorf("the entry did not answer (%w); run the same command again, with the same --dir", err)
	}
	return grant, err
}

func unreachable(err error) error {
	return fmt.Errorf("cannot reach the invite's entry (%w); check that it is running, or give its address with --peer. The invite is not used up, but only that entry can take it, so ask for a new one if it has left for good", err)
}
