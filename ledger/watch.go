package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
)

// watchChannels keeps each payer's deposit fresh, and redeems when one starts a withdrawal. Reading never waits for a transaction.
func (s *Service) watchChannels() {
	read := backoff.NewNudge()
	s.tasks.Go(func() { s.repeat("redeeming before a withdrawal", read, s.rescueEarnings) })
	s.repeat("watching deposits", nil, func() error {
		defer read.Send()
		return s.readDeposits()
	})
}

func (s *Service) repeat(doing string, wake <-chan struct{}, pass func() error) {
	warnings := rate.Sometimes{Interval: time.Minute}
	for running := true; running; running = backoff.Sleep(s.ctx, s.watcher.Period(), wake) {
		if err := pass(); err != nil {
			warnings.Do(func() { s.warn(doing, err) })
		}
	}
}

// watchedAccounts lists the payers that are connected, or whose receipts are not yet redeemed.
func (s *Service) watchedAccounts() []book.Account {
	s.mu.Lock()
	accounts := s.book.State().Accounts
	s.mu.Unlock()
	return slices.DeleteFunc(accounts, func(a book.Account) bool {
		return a.Statement == nil || s.connection(a.Payer) == "" && !s.watcher.AtStake(a.Payer, a.Receipt)
	})
}

func (s *Service) readDeposits() error {
	accounts := s.watchedAccounts()
	if len(accounts) == 0 {
		return nil
	}
	view, err := s.watcher.Look(s.ctx)
	if err != nil {
		return err
	}
	failure := s.watcher.Behind(view)
	for _, a := range accounts {
		if time.Since(view.Asked) > s.watcher.Period() { // A long pass must not ask for a state that the node has dropped.
			if view, err = s.watcher.Look(s.ctx); err != nil {
				return err
			}
		}
		failure = cmp.Or(failure, s.watcher.Read(s.ctx, view, a.Payer, s.channelFrom(a.Statement)))
	}
	return failure
}

// rescueEarnings takes the largest first. One that fails waits for the next pass, and keeps no other waiting.
func (s *Service) rescueEarnings() (failure error) {
	due := map[peer.ID]uint64{}
	accounts := slices.DeleteFunc(s.watchedAccounts(), func(a book.Account) bool {
		due[a.Payer] = s.watcher.Threatened(a.Payer, a.Receipt)
		return due[a.Payer] == 0
	})
	slices.SortFunc(accounts, func(a, b book.Account) int { return cmp.Compare(due[b.Payer], due[a.Payer]) })
	for _, a := range accounts {
		redeemed, err := s.watcher.Rescue(s.ctx, a.Payer, a.Receipt)
		if failure = cmp.Or(failure, err); redeemed > 0 {
			s.config.Logger.Info("ledger: redeemed before a withdrawal", "payer", a.Payer, "credits", redeemed)
		}
	}
	return failure
}

func (s *Service) channelFrom(payer *record.Statement) chain.Channel {
	self := &s.signer.Statement
	return chain.Channel{Pair: record.Pair(s.signer.Network.Model, payer.Peer, self.Peer), Payer: payer.Address, Payee: self.Address}
}
