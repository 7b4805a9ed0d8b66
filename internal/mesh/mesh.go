package mesh

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
)

// A Mesh is all of one peer's links.
type Mesh struct{ next time.Time }

func newMesh(Config) (*Mesh, error)           { return nil, errors.ErrUnsupported }
func (m *Mesh) connect(Conn, peer.ID, int)    {}
func (m *Mesh) disconnect(Conn)               {}
func (m *Mesh) receive(Conn, Message)         {}
func (m *Mesh) advance()                      {}
func (m *Mesh) revoke(peer.ID)                {}
func (m *Mesh) markVerified(transform.LinkID) {}
func (m *Mesh) setSponsors([]peer.ID)         {}
func (m *Mesh) setOnCycle(bool)               {}
func (m *Mesh) adopt(Record) error            { return errors.ErrUnsupported }
func (m *Mesh) wanted() []peer.ID             { return nil }
func (m *Mesh) describe() []LinkInfo          { return nil }
func (m *Mesh) warnings() []string            { return nil }
func (m *Mesh) stale() bool                   { return false }
func (m *Mesh) close()                        {}
