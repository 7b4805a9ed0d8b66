package links

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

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

// An Ear tells which neighbours have sent anything since it last listened. One goroutine uses it. The zero value is ready.
type Ear struct{ marks map[*wire.Channel]int64 }

// Heard returns those neighbours.
func (e *Ear) Heard(v View) (neighbours []peer.ID) {
	marks := make(map[*wire.Channel]int64, len(v.live))
	for _, channel := range v.live {
		if _, asked := marks[channel]; asked || channel == nil {
			continue
		}
		mark, known := e.marks[channel]
		if channel.HeardSince(&mark) && known {
			neighbours = append(neighbours, channel.Peer())
		}
		marks[channel] = mark
	}
	e.marks = marks
	return neighbours
}
