package ledger

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

// A Purse is what a client, a holder or a shared invite has spent at all entries, and may still spend, in credits.
type Purse struct {
	Spent uint64 `json:"spent"`
	// Left is nil where a chain holds the credit, and for a client that has not been seen since an older release.
	Left *uint64 `json:"credit_left,omitempty"`
}

// creditOf is what a client's grant gives it.
func creditOf(m custody.Member) book.Credit {
	switch {
	case m.Earner != "":
		return book.Credit{Share: book.EarningsOf(m.Earner)}
	case m.Cap > 0:
		return book.Credit{Share: book.Share{Pool: m.Invite, Allowance: m.Credit, Cap: m.Cap}}
	}
	return book.Credit{Invites: []book.Invite{{ID: m.Invite, Credit: m.Credit}}}
}

// Enrol saves the credit of a client's grants in an entry's ledger, where each adds to the others whichever the client shows.
func (s *Service) Enrol(grants ...custody.Member) (err error) {
	s.mu.Lock()
	for _, m := range grants {
		err = errors.Join(err, s.book.Give(m.ID, creditOf(m)))
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := s.save(); err != nil {
		s.warn("saving", err)
		return errors.New("the entry cannot write to its disk; run the same command again later")
	}
	return nil
}

// TopUp raises the total that the publisher has added to a key or an invite, and returns the total that an entry then holds.
// By then it is saved, and left with the holders that are connected, where the other entries find it.
func (s *Service) TopUp(ctx context.Context, to peer.ID, kind book.Kind, total uint64) (uint64, error) {
	var credit book.Credit
	credit.ToppedUp[kind] = total
	s.mu.Lock()
	before := s.book.Account(to).Credit.ToppedUp[kind]
	err := s.book.Give(to, credit)
	s.mu.Unlock()
	if err == nil {
		err = s.save()
	}
	if err == nil && total > before {
		s.flushBackups(ctx)
	}
	return max(before, total), err
}

// Surcharge is book.Book.Surcharge. A deposit on a chain is paid only by receipts, and is not made of earnings.
func (s *Service) Surcharge(client peer.ID, credits uint64) {
	s.mu.Lock()
	defer s.unlockAndWake()
	if s.watcher == nil {
		s.book.Surcharge(client, credits)
	}
}

// ClientPurse is a client's standing, as an entry knows it.
func (s *Service) ClientPurse(client peer.ID) Purse {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.book.Account(client)
	purse := Purse{Spent: a.Spent().Amount}
	if s.watcher == nil && (len(a.Credit.Invites) > 0 || a.Credit.Share.Pool != "") {
		limit := s.book.Limit(client)
		purse.Left = new(limit - min(limit, purse.Spent))
	}
	return purse
}

// PoolPurse is the standing of a holder's earnings, or of an invite.
func (s *Service) PoolPurse(share book.Share) Purse {
	s.mu.Lock()
	defer s.mu.Unlock()
	drawn, left := s.book.Pool(share)
	if s.watcher != nil {
		return Purse{Spent: drawn}
	}
	return Purse{Spent: drawn, Left: &left}
}

// Contributions sums the public record.
func (s *Service) Contributions() []record.Contribution {
	return record.Tally(s.public.board.Records())
}

// Tokens returns how many tokens so many credits buy, or nil if that is not known or tokens are free.
func Tokens(credits *uint64, price uint64) *uint64 {
	if credits == nil || price == 0 {
		return nil
	}
	return new(*credits / price)
}
