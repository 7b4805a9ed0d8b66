package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
)

const (
	// payPeriod is how often counts are saved and receipts sent, unless a burst makes it urgent.
	payPeriod = 2 * time.Second
	// Learn the payee's key and bill, pay, and pay again if the bill rose meanwhile.
	settleRounds = 3
	maxBackoff   = 4 * time.Second
	// Failures in a row before one is worth a warning: the first often races the node's own handshake.
	quietFailures = 3
)

type payment struct {
	book.Request
	// Proof is an entry's grant, with which a holder can publish the receipt if the entry never does.
	Proof []byte `json:"proof,omitempty"`
	// Greeting asks the payee to read the deposit afresh.
	Greeting bool `json:"greeting,omitempty"`
}

// payee is the state of our exchanges with one payee, which may overlap: the book takes them in any order.
type payee struct {
	started  bool   // a background exchange is under way
	greeted  string // the connection on which we were last in step
	failures int
	retryAt  time.Time
}

var payCall = wire.Call[payment, book.Reply]{
	Protocol: wire.ID("ledger/pay"), MaxRequest: 16 << 10, MaxReply: 4 << 10,
	Timeout: 30 * time.Second, Rate: wire.Rate{PerSecond: 50, Burst: 200},
}

// Greet brings our count into step with a payee's and pays what is outstanding, so that a session is not refused
// for a debt left by a crash. It returns at once if that was done in the last few seconds.
func (s *Service) Greet(ctx context.Context, id peer.ID) error {
	if b := s.backups.Load(); b != nil {
		b.wake.Send()
	}
	connection := s.connection(id)
	s.mu.Lock()
	inStep := s.payee(id).greeted == connection && s.book.Current(time.Now(), id)
	s.mu.Unlock()
	if inStep {
		return nil
	}
	return s.settle(ctx, id)
}

// Flush pays every connected payee and waits for its acknowledgement. What is owed to the others is saved,
// and paid when they are next connected.
func (s *Service) Flush(ctx context.Context) error {
	s.mu.Lock()
	pending := s.book.Pending(time.Now())
	s.mu.Unlock()
	pending = slices.DeleteFunc(pending, func(id peer.ID) bool { return !s.isPayee(id) })
	errs := make([]error, len(pending))
	var all sync.WaitGroup
	for i, id := range pending {
		all.Go(func() { errs[i] = s.settle(ctx, id) })
	}
	all.Wait()
	if s.role == Client && len(pending) > 0 {
		s.public.glance(ctx, pending[0])
	}
	errs = append(errs, s.save())
	s.flushBackups(ctx)
	return errors.Join(errs...)
}

func (s *Service) settle(ctx context.Context, id peer.ID) error {
	connection := s.connection(id)
	for round, settled := 0, false; round < settleRounds && !settled; round++ {
		if err := s.exchange(ctx, id, round == 0); err != nil {
			return err
		}
		s.mu.Lock()
		settled = s.book.Settled(id)
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.payee(id).greeted = connection
	return nil
}

// exchange sends our newest receipt and takes the payee's bill.
func (s *Service) exchange(ctx context.Context, id peer.ID, greeting bool) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("paying %s: %w", id, err)
		}
	}()
	s.mu.Lock()
	request, err := s.book.Request(id)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := s.save(); err != nil {
		return err
	}
	reply, err := payCall.Do(ctx, s.config.Host, id, payment{Request: request, Proof: s.proof, Greeting: greeting})
	if err != nil {
		return err
	}
	checked, err := s.book.CheckReply(id, reply)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.unlockAndWake()
	return s.book.Conclude(time.Now(), checked)
}

// payAndSave is the background loop that keeps receipts off the token path.
func (s *Service) payAndSave() {
	ticker := time.NewTicker(payPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		case <-s.wake:
		}
		// An exchange saves, so a second write is needed only when none starts.
		if s.role == Holder || !s.startExchanges() {
			s.warn("saving", s.save())
		}
	}
}

// startExchanges pays the connected payees that are owed something, and greets those newly connected.
func (s *Service) startExchanges() (started bool) {
	connections := map[peer.ID]string{}
	for _, id := range s.config.Host.Network().Peers() {
		if s.isPayee(id) {
			connections[id] = s.connection(id)
		}
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	pending := s.book.Pending(now)
	for id, connection := range connections {
		p := s.payee(id)
		_, owed := slices.BinarySearch(pending, id)
		if greet := p.greeted != connection; (greet || owed) && !p.started && !now.Before(p.retryAt) {
			p.started, started = true, true
			s.tasks.Go(func() { s.exchangeInBackground(id, p, greet) })
		}
	}
	return started
}

func (s *Service) exchangeInBackground(id peer.ID, p *payee, greet bool) {
	var err error
	if greet {
		err = s.settle(s.ctx, id)
	} else {
		err = s.exchange(s.ctx, id, false)
	}
	s.mu.Lock()
	p.started = false
	if p.failures++; err == nil {
		p.failures = 0
	}
	failures := p.failures
	p.retryAt = time.Now().Add(min(time.Duration(failures)*time.Second, maxBackoff))
	s.book.Hurry(id)
	s.unlockAndWake()
	if failures == quietFailures {
		s.warn("a payment keeps failing, and will be tried again", err)
	}
}

func (s *Service) payee(id peer.ID) *payee {
	if s.payees[id] == nil {
		s.payees[id] = &payee{}
	}
	return s.payees[id]
}

func (s *Service) isPayee(id peer.ID) bool {
	member, ok := s.config.Member(id)
	return ok && s.role.pays(RoleOf(member)) && s.connection(id) != ""
}

// connection names the oldest connection to a peer. A new name means that the peer may have restarted.
func (s *Service) connection(id peer.ID) string {
	if connections := s.config.Host.Network().ConnsToPeer(id); len(connections) > 0 {
		return connections[0].ID()
	}
	return ""
}
