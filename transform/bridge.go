package transform

import (
	"fmt"
	"io"

	"github.com/gimbal/gimbal/internal/base/haar"
)

// BasisSeed returns the seed of a stage's basis, given the seed of the whole model.
func BasisSeed(model Secret, stage int) Secret { return haar.Derive(model, "basis", stage) }

// NewLink splits the bridge from one stage's basis to another's into the two ends of a fresh link.
// With bases Q and R and a random S, the ports are Q' S and S' R: each alone is uniformly random.
// Whoever holds both ends holds the bridge.
func NewLink(model Secret, width, from, to int, rand io.Reader) (out, in End, err error) {
	if err := checkWidth(width); err != nil {
		return End{}, End{}, err
	}
	var (
		link  LinkID
		first Epoch
		split Secret
	)
	defer clear(split[:])
	for _, field := range [][]byte{link[:], first.ID[:], first.Key[:], split[:]} {
		if _, err := io.ReadFull(rand, field); err != nil {
			return End{}, End{}, fmt.Errorf("draw a link: %w", err)
		}
	}
	out = End{Link: link, Side: Out, Current: first}
	out.Current.Port = between(BasisSeed(model, from), split, width)
	in = End{Link: link, Side: In, Current: first}
	in.Current.Port = between(split, BasisSeed(model, to), width)
	return out, in, nil
}

// between returns the port from one seed's basis to another's.
func between(from, to Secret, width int) *Port {
	m := identity(width)
	fold(m, width, to, Out)
	fold(m, width, from, In)
	return narrow(width, m)
}

// fold turns m into m T on side Out and into T' m on side In, for the T that the seed gives.
func fold[F float32 | float64](m []F, width int, seed Secret, side Side) {
	t := haar.New(seed, width)
	defer t.Erase()
	if side == Out {
		haar.Right(t, m)
	} else {
		haar.LeftTransposed(t, m)
	}
}
