package stage

import (
	"sync"
	"testing"
	"time"
)

func TestTheLastOfABatchToDepartIsToldSo(t *testing.T) {
	s, _ := newSummer(t, 1<<20)
	var slots [3]*Slot
	for i := range slots {
		slots[i] = reserve(t, s, 64, "", 0)
		slots[i].Convoy(time.Minute)
		s.mu.Lock()
		slots[i].setDecoding(true)
		s.mu.Unlock()
	}
	var steps sync.WaitGroup
	for _, slot := range slots {
		steps.Go(func() {
			if err := slot.Forward(0, []float32{1}); err != nil {
				t.Error(err)
			}
		})
	}
	steps.Wait()
	// One that sends again without computing is alone.
	if got := [...]bool{slots[1].Depart(), slots[1].Depart(), slots[0].Depart(), slots[2].Depart()}; got != [...]bool{false, true, false, true} {
		t.Errorf("got %v", got)
	}
}
