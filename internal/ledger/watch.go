package ledger

import (
	"time"

	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/ledger/chain"
	"github.com/gimbal/gimbal/internal/ledger/record"
)

// watchChannels keeps each payer's deposit fresh, and redeems when one starts a withdrawal.
func (s *Service) watchChannels() {
	for {
		s.mu.Lock()
		accounts := s.book.State().Accounts
		s.mu.Unlock()
		var failure error // one warning a pass, not one for each payer
		for _, a := range accounts {
			if a.Statement == nil || s.connection(a.Payer) == "" && !s.watcher.AtStake(a.Payer, a.Receipt) {
				continue
			}
			redeemed, err := s.watcher.Guard(s.ctx, time.Now(), a.Payer, s.channelFrom(a.Statement), a.Receipt)
			if err != nil {
				failure = err
			} else if redeemed > 0 {
				s.config.Logger.Info("ledger: redeemed before a withdrawal", "payer", a.Payer, "credits", redeemed)
			}
		}
		s.warn("watching deposits", failure)
		if !backoff.Sleep(s.ctx, s.watcher.Period(), nil) {
			return
		}
	}
}

func (s *Service) channelFrom(payer *record.Statement) chain.Channel {
	self := &s.signer.Statement
	return chain.Channel{Pair: record.Pair(s.signer.Network.Model, payer.Peer, self.Peer), Payer: payer.Address, Payee: self.Address}
}
