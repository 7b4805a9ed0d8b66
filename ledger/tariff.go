package ledger

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger/record"
)

// A Tariff counts work at one revision's prices. Both ends of a session name its revision, so their counts agree while prices change.
type Tariff struct {
	service *Service
	prices  manifest.Prices
}

// At returns the tariff of some prices.
func (s *Service) At(prices manifest.Prices) Tariff { return Tariff{s, prices} }

// Admit says whether a payer may start a session with a prompt of so many tokens. It counts no tokens.
// Past the client's rate limit, the error is a wire.Busy refusal.
func (t Tariff) Admit(payer peer.ID, tokens int) error {
	s := t.service
	_, err := s.credit(payer)
	if err == nil && s.role == Entry {
		err = s.sessions.Take(payer, time.Now())
	}
	if err != nil {
		return err
	}
	return s.withinCredit(payer, func(credit uint64) error {
		return s.book.Admit(time.Now(), payer, count(tokens), t.price(s.role, 1), credit)
	})
}

// Earn counts tokens that we are about to serve. On an error it counts nothing: stop, and pass the error on.
// An entry's price ignores layers.
func (t Tariff) Earn(payer peer.ID, tokens, layers int) error {
	s := t.service
	if s.recalling() {
		return ErrRecalling
	}
	return s.withinCredit(payer, func(credit uint64) error {
		return s.book.Earn(time.Now(), payer, count(tokens), t.price(s.role, layers), credit)
	})
}

// Owe counts tokens that a payee served us. Call it within the grace (30 s) of the payee's Earn:
// work that can take longer, such as a client's prompt, is owed when it is accepted. A client's price ignores layers.
func (t Tariff) Owe(payee peer.ID, tokens, layers int) {
	s := t.service
	s.mu.Lock()
	defer s.unlockAndWake()
	s.book.Owe(payee, count(tokens), t.price(s.payeeRole(), layers))
}

// OwnWork counts tokens that an entry put through its own layers.
func (t Tariff) OwnWork(tokens, layers int) {
	s := t.service
	s.mu.Lock()
	defer s.mu.Unlock()
	s.book.AddOwnWork(count(tokens), t.price(Holder, layers))
}

// price is what a payee of this role charges for one token.
func (t Tariff) price(payee Role, layers int) uint64 {
	if payee == Entry {
		return t.prices.Token
	}
	return record.Priced(count(layers), t.prices.LayerToken).Amount
}
