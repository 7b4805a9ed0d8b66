package ledger

import (
	"github.com/gimbal/gimbal/internal/ledger/record"
	"github.com/gimbal/gimbal/internal/ledger/store"
)

// save returns once every change made before the call is on disk. Concurrent callers share a write.
func (s *Service) save() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	rows, keys := store.Rows{State: s.book.Unsaved()}, s.unsavedRecords
	s.unsavedRecords = map[record.Key]bool{}
	s.mu.Unlock()
	if rows.Empty() && len(keys) == 0 {
		return nil
	}
	for key := range keys {
		rows.Records = append(rows.Records, s.board.Get(key))
	}
	err := s.store.Save(rows)

	s.mu.Lock()
	s.staleSnapshot = true
	if err != nil {
		s.book.SaveFailed(rows.State)
		for key := range keys {
			s.unsavedRecords[key] = true
		}
	}
	s.mu.Unlock()
	if err == nil {
		s.warn("publishing receipts", s.announceRows(rows.State))
	}
	return err
}
