package query

import (
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
)

// Suits refuses a request that the model's layout cannot honour.
func (r Request) Suits(m *manifest.Manifest) error {
	switch alone := len(m.Stages) == 1; { // Such an entry has blind stages, and so is shielded.
	case r.Private && m.Config.IsMixture():
		return wire.Refuse(wire.Invalid, "this model's holders can read much of your text, and a mixture of experts cannot be blind; if you accept that, leave out --private")
	case r.Private && !alone:
		return wire.Refuse(wire.Invalid, "the holders of this model's layers %d to %d can read much of your text, since those layers are not blind; "+
			"ask its publisher for a ring made with `publish --blind all`, or, if you accept that, leave out --private", m.Stages[1].Layers.First, m.Config.Layers-1)
	case r.Copies() > 1 && alone:
		return wire.Refuse(wire.Invalid, "this model has one route, on which every product is already checked; leave out --routes")
	}
	return nil
}
