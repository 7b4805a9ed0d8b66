package ledger

import (
	"github.com/gimbal/gimbal/internal/ledger/book"
	"github.com/gimbal/gimbal/internal/ledger/store"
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
	err := s.store.Save(rows)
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
