package ledger

import (
	"errors"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
	"github.com/gimbal/gimbal/ledger/store"
)

// save returns once every change made before the call is on disk. Concurrent callers share a write.
func (s *Service) save() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	state := s.book.Unsaved()
	s.mu.Unlock()
	rows := store.Rows{State: state, Records: s.public.takeUnsaved()}
	if state.Empty() && len(rows.Records) == 0 {
		return nil
	}
	s.backUp(state.Accounts)
	err := s.store.Save(rows)
	if errors.Is(err, store.ErrDamaged) {
		err = s.rebuild(err)
	}
	s.snapshots.markStale()
	if err != nil {
		s.mu.Lock()
		s.book.SaveFailed(state)
		s.mu.Unlock()
		s.public.markUnsaved(rows.Records...)
		return err
	}
	s.warn("publishing receipts", s.announceRows(state))
	return nil
}

// rebuild replaces a database that was damaged while open. Every row is in memory, so nothing is lost.
func (s *Service) rebuild(damage error) error {
	s.mu.Lock()
	state := s.book.State()
	s.mu.Unlock()
	if err := s.store.Rebuild(store.Rows{State: state, Records: s.public.board.Records(), Payout: s.payout}); err != nil {
		return err
	}
	s.tellRebuilt(damage)
	s.warn("writing the snapshot", s.snapshots.writeNow())
	return nil
}

func (s *Service) tellRebuilt(damage error) {
	s.config.Logger.Warn("ledger: rebuilt the database, and set the old one aside", "cause", damage, "aside", store.AsidePath(s.config.Dir))
}

// recallRecord takes back from the public record what this peer may have lost.
func (s *Service) recallRecord(r *record.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.book.RecallRecord(r) // It fails only in a full book.
}

// announceRows makes public what an entry has stored.
func (s *Service) announceRows(stored book.State) error {
	if s.role != Entry {
		return nil
	}
	records, err := stored.Records(s.signer, s.proof)
	for _, r := range records {
		if err := s.public.announce(r); err != nil {
			s.config.Logger.Debug("ledger: a receipt stays unpublished", "error", err)
		}
	}
	return err
}
