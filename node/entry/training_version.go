package entry

import (
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node/control"
)

// startingVersion returns the version that a run is to go on from, which has no pieces if there is none.
func (s *trainingSession) startingVersion(begin protocol.Begin) (v versions.Version, err error) {
	if !begin.Version.Defined() {
		return v, nil
	}
	if v, err = s.opener.adapters.Check(begin.Version); err == nil && (v.Rank != begin.Settings.Rank || len(begin.From.Pieces) > 0) {
		err = wire.Refuse(wire.Invalid, "a run that goes on from version %s has its rank of %d, and no checkpoint", v.Name, v.Rank)
	}
	return v, err
}

// loadVersion needs a route whose holders serve the version, and so have its pieces.
func (s *trainingSession) loadVersion(v versions.Version) error {
	if v.Removed() {
		return nil
	}
	_, err := s.order(func(stage int) control.Order { return control.Order{Load: v.Pieces[stage].CID} })
	return err
}
