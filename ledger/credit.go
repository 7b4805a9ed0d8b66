package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
)

// credit is the most that a payer may spend here, in all.
func (s *Service) credit(payer peer.ID) (credit uint64, err error) {
	err = s.withCredit(payer, func(most uint64) error {
		credit = most
		return nil
	})
	return credit, s.advise(payer, err)
}

// withCredit calls use with s.mu held, so that nobody who shares the payer's credit spends it meanwhile.
// A client's credit is for all entries together, and a deposit is for one.
func (s *Service) withCredit(payer peer.ID, use func(credit uint64) error) error {
	credit := uint64(book.Unlimited)
	member, ok := s.config.Member(payer)
	// A holder's frames come through other holders, so it may not be connected to the entry.
	if s.role != Holder && (!ok || !RoleOf(member).pays(s.role)) {
		return wire.Refuse(wire.Denied, "only a connected client with a valid grant is served")
	}
	if s.watcher != nil {
		credit = s.watcher.Deposit(payer).Credit
	}
	s.mu.Lock()
	defer s.unlockAndWake()
	if s.role == Entry {
		if err := s.book.Give(payer, creditOf(member)); err != nil && !errors.Is(err, book.ErrOtherPool) {
			return err
		}
		if s.watcher == nil {
			credit = s.book.Limit(payer)
			credit -= min(credit, s.book.Account(payer).SpentElsewhere())
		}
	}
	return use(credit)
}

// withinCredit runs a check of the book against a payer's credit. Before refusing for want of a deposit it reads the chain again,
// so that one counts from the moment that it is confirmed.
func (s *Service) withinCredit(payer peer.ID, check func(credit uint64) error) error {
	err := s.withCredit(payer, check)
	if errors.Is(err, ErrNoCredit) && s.watcher != nil {
		s.refreshDeposit(s.ctx, payer)
		err = s.withCredit(payer, check)
	}
	return s.advise(payer, err)
}

func (s *Service) refreshDeposit(ctx context.Context, payer peer.ID) {
	s.mu.Lock()
	statement := s.book.Account(payer).Statement
	s.mu.Unlock()
	if statement != nil {
		_ = s.watcher.Refresh(ctx, payer, s.channelFrom(statement)) // readDeposits warns of a node that fails.
	}
}

func (s *Service) advise(payer peer.ID, err error) error {
	if !errors.Is(err, ErrNoCredit) {
		return err
	}
	if s.watcher == nil && s.recalling() { // The holders may have a top-up.
		return ErrRecalling
	}
	if s.watcher == nil {
		if member, _ := s.config.Member(payer); member.Earner != "" {
			return fmt.Errorf("%w; your peer earns more as it serves, or ask the publisher to top up %s", err, p2p.Short(member.Earner))
		}
		return fmt.Errorf("%w; ask the publisher to top up %s, or for an invite with more credit", err, p2p.Short(payer))
	}
	switch deposit := s.watcher.Deposit(payer); {
	case deposit.Unknown:
		return wire.Refuse(wire.Unavailable, "this %s cannot see deposits now; try again, and if it lasts, its operator must check the node at --rpc", s.role)
	case deposit.Unconfirmed > 0:
		return fmt.Errorf("%w; %d more are deposited, and count once the chain confirms them", err, deposit.Unconfirmed)
	}
	return fmt.Errorf("%w; add some with `peernode ledger deposit --payee %s` (a deposit being withdrawn does not count)", err, s.config.Host.ID())
}
