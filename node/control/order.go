package control

import (
	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node/links"
)

// An Order is the next thing for a training session to do. It has one field besides the session, and waits for the last one's result.
type Order struct {
	Session links.Session `json:"session"`
	Plan    *train.Plan   `json:"plan,omitempty"`
	Step    *train.Step   `json:"step,omitempty"`
	// Gather goes with a step of pretraining, which a holder of several routes takes once it has summed so many minibatches.
	Gather int   `json:"gather,omitempty"`
	Save   *Save `json:"save,omitempty"`
	// Load names a checkpoint's piece, which the holder has.
	Load cid.Cid `json:"load,omitzero"`
}

// Save has a stage store its piece of a checkpoint or, if it is final, of a version.
type Save struct {
	versions.Claim
	Final bool `json:"final,omitempty"`
}

// A Result says that an order is done. An order that fails loses the session.
type Result struct {
	Session links.Session    `json:"session"`
	Norms   train.Norms      `json:"norms,omitzero"`
	Piece   manifest.Content `json:"piece,omitzero"`
	// Rotations counts those of the stage's link out since the session opened.
	Rotations int `json:"rotations,omitempty"`
}
