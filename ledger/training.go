package ledger

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

// CountTraining adds tokens that a round has accepted to a holder's public share of the model's training. It pays nothing.
// Only an entry calls it, from one goroutine at a time.
func (s *Service) CountTraining(holder peer.ID, tokens, layers int) error {
	next := record.Training{Holder: holder, Trained: record.Trained{Tokens: count(tokens), LayerTokens: record.Priced(count(tokens), count(layers)).Amount}}
	if last := s.public.board.Get(record.TrainingKey(s.config.Host.ID(), holder)); last != nil {
		next.Trained = next.Plus(last.Training.Trained)
	}
	signed, err := s.signer.Training(next)
	if err != nil {
		return err
	}
	return s.public.announce(&record.Record{Entry: s.signer.Statement, Proof: s.proof, Training: signed})
}
