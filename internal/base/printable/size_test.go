package printable

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/dustin/go-humanize"
)

func TestAtLeastIsEnoughWhenTypedBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		need := math.Floor(math.Pow(10, 13*random.Float64()))
		shown := AtLeast(int64(need))
		// Parsing can lose the last byte.
		if typed, err := humanize.ParseBytes(shown); err != nil || float64(typed+1) < need || float64(typed) > 1.1*need {
			t.Fatalf("%.0f is shown as %s", need, shown)
		}
	}
}
