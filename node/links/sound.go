package links

import (
	"maps"
	"slices"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
)

// Sound asks the neighbour on each live link for a sign of life, and waits for them for up to two seconds.
func (l *Links) Sound() { wire.Sound(slices.Collect(maps.Values(l.View().live))) }

// IsCut reports whether a link is live only because the mesh has yet to hear that its neighbour has gone.
func (v View) IsCut(id transform.LinkID) bool { return v.live[id] != nil && v.live[id].Silent() }
