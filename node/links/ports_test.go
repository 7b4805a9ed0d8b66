package links

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

func TestARetiredPortLeavesMemoryAfterItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const d = 32
		k, old := &link{side: transform.In, ports: map[transform.EpochID]*port{}}, transform.EpochID{1}
		for _, epoch := range []transform.EpochID{old, {2}} {
			k.serve(epoch, engine.NewPort(make([]float32, d*d), d, model.F32))
		}
		defer k.erase()
		k.retire(old)
		late := k.borrow(old)
		if late == nil {
			t.Fatal("a late frame finds no port")
		}
		late.release()
		time.Sleep(retiredGrace + time.Millisecond)
		if k.borrow(old) != nil || late.users.Load() != 0 {
			t.Error("the old port is still there")
		}
	})
}
