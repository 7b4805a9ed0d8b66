package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
)

// credit is the most that a payer may spend here, in all. An invite's is for all entries together, and a deposit is for one.
func (s *Service) credit(payer peer.ID) (uint64, error) {
	granted := uint64(book.Unlimited)
	if s.role != Holder { // a holder's frames come through other holders, so it may not be connected to the entry
		member, ok := s.config.Member(payer)
		if !ok || !RoleOf(member).pays(s.role) {
			return 0, wire.Refuse(wire.Denied, "only a connected client with a valid grant is served")
		}
		granted = member.Credit
	}
	if s.watcher != nil {
		return s.watcher.Deposit(payer).Credit, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return granted - min(granted, s.book.Account(payer).SpentElsewhere()), nil
}

// withinCredit runs a check of the book against a payer's credit. Before refusing for want of a deposit it reads the chain again,
// so that one counts from the moment that it is confirmed.
func (s *Service) withinCredit(payer peer.ID, check func(credit uint64) error) error {
	attempt := func() error {
		credit, err := s.credit(payer)
		if err != nil {
			return err
		}
		s.mu.Lock()
		defer s.unlockAndWake()
		return check(credit)
	}
	err := attempt()
	if errors.Is(err, ErrNoCredit) && s.watcher != nil {
		s.refreshDeposit(s.ctx, payer)
		err = attempt()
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
	if s.watcher == nil {
		return fmt.Errorf("%w; ask the publisher for an invite with more credit", err)
	}
	switch deposit := s.watcher.Deposit(payer); {
	case deposit.Unknown:
		return wire.Refuse(wire.Unavailable, "this %s cannot see deposits now; try again, and if it lasts, its operator must check the node at --rpc", s.role)
	case deposit.Unconfirmed > 0:
		return fmt.Errorf("%w; %d more are deposited, and count once the chain confirms them", err, deposit.Unconfirmed)
	}
	return fmt.Errorf("%w; add some with `peernode ledger deposit --payee %s` (a deposit being withdrawn does not count)", err, s.config.Host.ID())
}
