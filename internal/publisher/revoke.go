package publisher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/directory"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/roster"
	"github.com/gimbal/gimbal/internal/signed"
)

// Targets turns what a publisher types into the IDs to revoke. Each name is a peer ID, an address that ends in one,
// or an invite; an operator stands for every invite written for it.
func (p *Publisher) Targets(names []string, operator string) ([]peer.ID, error) {
	var ids []peer.ID
	for _, name := range names {
		name = strings.TrimSpace(name)
		if id, err := peer.Decode(name[strings.LastIndex(name, "/")+1:]); err == nil {
			ids = append(ids, id)
		} else if ticket, err := custody.ParseTicket(name); err == nil {
			ids = append(ids, ticket.Invite.ID)
		} else {
			return nil, errors.New("name a whole peer ID, as `peernode status --json` on an entry shows them, or a whole invite; for a person, use --operator")
		}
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
		err = fmt.Errorf("no invite was written for operator %q; %s lists them", operator, p.dir.Path(folder.Book))
	}
	return ids, err
}

// Revoke signs and saves revocations, and delivers all that the publisher has ever made. It returns how many entries have them.
// Unless forced, it refuses to remove a stage's last running holder, whose neighbours would erase the stage's last links.
func (p *Publisher) Revoke(ctx context.Context, ids []peer.ID, force bool) (entries int, err error) {
	holders, surveyErr := p.survey(ctx)
	isTarget := func(h directory.Holder) bool { return slices.Contains(ids, h.ID) || slices.Contains(ids, h.Invite) }
	for _, holder := range holders {
		others := slices.ContainsFunc(holders, func(h directory.Holder) bool { return h.Stage == holder.Stage && !isTarget(h) })
		if isTarget(holder) && !others && !force {
			return 0, fmt.Errorf("that is the last running holder of stage %d, and without it only `peernode recover` can mend the ring; invite another holder first, or pass --force", holder.Stage)
		}
	}
	for _, id := range ids {
		value, err := signed.Sign(p.key, custody.Revocation{Model: p.Manifest.CID, ID: id})
		if err != nil {
			return 0, err
		}
		if _, err := p.revoked.Add(p.Manifest, value); err != nil {
			return 0, err
		}
	}
	p.book.Revocations = p.revoked.All()
	if err := p.dir.Write(folder.Book, p.book); err != nil {
		return 0, err
	}
	// Entries tell the holders. A revoked entry might not, so then the holders are told directly.
	revokesEntry := slices.ContainsFunc(holders, func(h directory.Holder) bool { return h.IsEntry() && isTarget(h) })
	var reached atomic.Int32
	var deliveries errgroup.Group
	deliveries.SetLimit(32)
	for _, holder := range holders {
		if holder.IsEntry() || revokesEntry {
			deliveries.Go(func() error {
				err := errors.Join(p.host.Dial(ctx, holder.ID), roster.Deliver(ctx, p.host, holder.ID, p.book.Revocations))
				if err == nil && holder.IsEntry() {
					reached.Add(1)
				}
				return err
			})
		}
	}
	if err := deliveries.Wait(); reached.Load() == 0 {
		return 0, errors.Join(errors.New("the revocation is saved but not yet in force, since no entry could be reached; run `peernode revoke` again when one is running, with --peer if it has moved"), surveyErr, err)
	}
	return int(reached.Load()), nil
}
