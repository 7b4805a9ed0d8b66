package stage

import (
	"errors"
	"testing"
)

func TestBorrowingEvictsNoClientsCache(t *testing.T) {
	s, _ := newSummer(t, 128)
	reserve(t, s, 64, "", 3).Keep("client")
	for range 2 { // The second goes on from its own kept cache.
		slot, err := s.Borrow(64, "own", func() {})
		if err == nil {
			err = slot.Forward(0, []float32{1, 2, 3})
		}
		if err != nil {
			t.Fatal(err)
		}
		if _, err := s.Borrow(64, "", func() {}); !errors.Is(err, ErrFull) {
			t.Fatalf("borrowing the kept cache's room gave %v", err)
		}
		slot.Keep("own")
	}
	if got := reserve(t, s, 64, "client", 0).Len(); got != 3 {
		t.Errorf("the client's cache has %d tokens", got)
	}
}
