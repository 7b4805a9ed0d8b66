package ledger

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

func (s *Service) guardPayers(_ context.Context, from peer.ID) error {
	if member, ok := s.config.Member(from); !ok || !RoleOf(member).pays(s.role) {
		return wire.Refuse(wire.Denied, "this %s does not know you as one of its payers", s.role)
	}
	_, err := s.credit(from) // A key that is refused a share gets no account.
	return err
}

func (s *Service) handlePayment(ctx context.Context, from peer.ID, p payment) (book.Reply, error) {
	checked, err := s.book.CheckRequest(from, p.Request)
	if err != nil {
		return book.Reply{}, wire.Refuse(wire.Invalid, "%v", err)
	}
	s.mu.Lock()
	reply, err := s.book.Accept(checked)
	s.mu.Unlock()
	if err != nil {
		return book.Reply{}, wire.Refuse(wire.Invalid, "%v", err)
	}
	s.waiters.wake(from)
	if err := s.save(); err != nil {
		s.warn("saving", err)
		return book.Reply{}, wire.Refuse(wire.Unavailable, "the payee could not save the receipt")
	}
	if s.role == Holder && reply.Held != nil {
		// It fails only for a bad proof or a former payout address, and the receipt is good either way.
		_ = s.public.merge(&record.Record{Entry: p.Payer, Proof: p.Proof, Holder: &s.signer.Statement, Receipt: reply.Held})
	}
	if s.watcher != nil && p.Greeting {
		s.refreshDeposit(ctx, from)
	}
	reply.Credit, err = s.credit(from)
	return reply, err
}
