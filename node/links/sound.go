package links

import (
	"maps"
	"slices"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Sound asks the neighbour on each live link for a sign of life, and waits for them for up to two seconds.
func (l *Links) Sound() {
	if live := l.View().live; len(live) > 0 {
		wire.Sound(slices.Collect(maps.Values(live)))
		l.wait(l.publish)
	}
}

// isSilent is for the loop.
func (l *Links) isSilent(conn mesh.Conn) bool {
	return l.channels[conn] != nil && l.channels[conn].Silent()
}

// IsCut reports whether a link is live only because the mesh has yet to hear that its neighbour has gone.
func (v View) IsCut(id transform.LinkID) bool { return v.live[id] != nil && v.live[id].Silent() }
