// Package ledger is the service through which a node pays and is paid. docs/internals/ledger.md has the protocol.
//
// A client:
//
//	Greet(ctx, entry)          before each session
//	Owe(entry, prompt, 0)      when the entry accepts the session; then Owe(entry, 1, 0) for each token
//	Doubt(entry, n)            if the session ends early, with the most that it could still have produced
//	Flush(ctx), Close()        before it exits
//
// An entry:
//
//	KeepBackups(key)           before it serves
//	Greet(ctx, holder)         when a holder connects, before routing through it; else it is done within 2 s
//	Admit(client, prompt)      before a session
//	Earn(client, prompt, 0)    on accepting it; then Earn(client, 1, 0) before sending each token
//	Owe(holder, n, layers)     for each holder on the route, when a frame comes back round the ring
//	Doubt(holder, n)           for each holder on the route, for the frames of an attempt that never came back
//	OwnWork(n, layers)         for its own stage
//
// A holder calls Earn(entry, n, layers) before it computes a frame. Canaries and audits count like any session.
//
// Work under a revision is counted through At, with that revision's prices.
//
// Admit, Earn, Owe, Doubt and OwnWork touch only memory, but for a look at the chain before they refuse for want of a deposit.
// Everything is safe for concurrent use.
package ledger

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

// Why Admit and Earn stop service. The errors that wrap these are written for the payer to read.
var (
	ErrNoCredit = book.ErrNoCredit
	ErrUnpaid   = book.ErrUnpaid
)

// Service is one peer's ledger.
type Service struct {
	Tariff // at the manifest's prices

	config   Config
	role     Role
	proof    []byte
	payout   common.Address // zero if never set
	signer   *record.Signer
	store    *store.Store
	watcher  *chain.Watcher // nil for a client, and with no chain
	sessions *wire.Limiter
	waiters  waiters

	public    *publicRecord
	snapshots *snapshots
	backups   atomic.Pointer[backups] // nil until KeepBackups

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	wake    backoff.Nudge
	closing func() error

	saving sync.Mutex // orders writes to the store; taken before mu

	mu     sync.Mutex // never held across I/O or a signature check
	book   *book.Book
	payees map[peer.ID]*payee
}

// Doubt says that a payee may have served up to so many tokens that we never saw, and so never owed.
// We then pay for as many of them as it bills. Without it, such tokens add up until the payee stops serving us.
func (s *Service) Doubt(payee peer.ID, tokens int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.book.Doubt(payee, count(tokens))
}

// Flag publishes an entry's signed word that its audits have isolated a holder. The reason is one line
// of at most 200 bytes; an empty one lifts the flag.
func (s *Service) Flag(holder peer.ID, reason string) error {
	if s.role != Entry {
		return errors.New("only an entry can flag a holder")
	}
	next := record.Flag{Holder: holder, Reason: reason, Time: uint64(time.Now().Unix())}
	if last := s.public.board.Get(record.FlagKey(s.config.Host.ID(), holder)); last != nil {
		next.Time = max(next.Time, last.Flag.Time+1)
	}
	flag, err := s.signer.Flag(next)
	if err != nil {
		return err
	}
	if err := s.public.announce(&record.Record{Entry: s.signer.Statement, Proof: s.proof, Flag: flag}); err != nil {
		return err
	}
	return s.save()
}

// Report returns what `peernode ledger` shows.
func (s *Service) Report() Report { return s.snapshot().Report() }

func count(n int) uint64 { return uint64(max(n, 0)) }

func (s *Service) payeeRole() Role {
	if s.role == Client {
		return Entry
	}
	return Holder
}

func (s *Service) unlockAndWake() {
	urgent := s.book.Urgent()
	s.mu.Unlock()
	if urgent {
		s.wake.Send()
	}
}
