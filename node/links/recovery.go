package links

import (
	"errors"

	"github.com/gimbal/gimbal/transform/issue"
	"github.com/gimbal/gimbal/transform/mesh"
)

func (l *Links) serveRecovery() {
	issue.Serve(l.Host, l.Self.Manifest.Publisher, l.width, func(record mesh.Record) error {
		adopted := make(chan error, 1)
		if !l.wait(func() { adopted <- l.mesh.Adopt(record) }) {
			return errors.New("the peer is stopping")
		}
		return <-adopted
	})
}
