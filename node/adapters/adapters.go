// Package adapters puts adapters on a peer's stage: those of the versions that it serves, and those that it is training.
package adapters

import (
	"maps"
	"sync"
	"weak"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// A Loader loads adapters onto one stage. It is safe for concurrent use.
type Loader struct {
	Pieces  *versions.PieceStore
	Weights revision.Weights
	stage   *stage.Stage
	// bounded says that training counts against the stage's memory.
	bounded bool
	wrap    train.Wrapper

	mu sync.Mutex
	// An adapter is in memory while a cache uses it, or it was the last to be asked for.
	loaded map[cid.Cid]weak.Pointer[stage.Adapter]
	last   *stage.Adapter
	runs   int
}

// New returns the loader of a stage. bounded says that its operator has limited its memory. wrap may be nil.
func New(store *versions.PieceStore, weights revision.Weights, s *stage.Stage, bounded bool, wrap train.Wrapper) *Loader {
	return &Loader{Pieces: store, Weights: weights, stage: s, bounded: bounded, wrap: wrap, loaded: map[cid.Cid]weak.Pointer[stage.Adapter]{}}
}

// Trains reports whether the stage's engine can train it.
func (l *Loader) Trains() bool { return l.stage.Engine().CannotLearn() == nil }

// Served lists the versions whose pieces the stage has and can use. Some may be for other weights.
func (l *Loader) Served() []versions.Version { return l.Pieces.Complete() }

func (l *Loader) place() train.Place {
	self := l.Pieces.Self
	m := self.Manifest
	return train.Place{Config: m.Config, Layers: self.Held().Layers, Number: self.Stage, Stages: len(m.Stages)}
}

// Check says why the stage cannot serve a version.
func (l *Loader) Check(id cid.Cid) (versions.Version, error) {
	v, stored := l.Pieces.Versions.Get(id)
	if !stored {
		return v, wire.Refuse(wire.Unavailable, "that version has been replaced or removed, or has not reached this peer yet; ask again")
	}
	if err := l.Pieces.Versions.Stopped(v); err != nil {
		return v, wire.Refuse(wire.Unavailable, "version %s is stopped: %v", v.Name, err)
	}
	if v.Weights != l.Weights {
		return v, wire.Refuse(wire.Unavailable, "version %s is paused: %v", v.Name, versions.ErrOtherWeights)
	}
	if !l.Pieces.Has(v) {
		return v, l.RefuseMissing(l.Pieces.Self.Stage)
	}
	return v, nil
}

// RefuseMissing is the refusal for a version that a stage cannot serve.
func (l *Loader) RefuseMissing(stage int) error {
	return wire.Refuse(wire.Unavailable, "no linked holder of stage %d has that version's piece; start one, or %s", stage, l.Pieces.Versions.LostPieceRemedy())
}

// Adapter returns a version's, or nil for the base model, whose CID is undefined.
func (l *Loader) Adapter(id cid.Cid) (*stage.Adapter, error) {
	if !id.Defined() {
		return nil, nil
	}
	v, err := l.Check(id)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	adapter := l.loaded[id].Value()
	if adapter == nil {
		if adapter, err = l.load(v); err != nil {
			return nil, wire.Refuse(wire.Unavailable, "version %s: %v", v.Name, err)
		}
		maps.DeleteFunc(l.loaded, func(_ cid.Cid, p weak.Pointer[stage.Adapter]) bool { return p.Value() == nil })
		l.loaded[id] = weak.Make(adapter)
	}
	l.last = adapter
	return adapter, nil
}

func (l *Loader) load(v versions.Version) (*stage.Adapter, error) {
	place := l.place()
	piece, err := l.Pieces.Read(v.Pieces[place.Number].CID)
	if err != nil {
		return nil, err
	}
	values, err := train.Values(piece, place.Config, place.Layers, v.Rank)
	if err != nil {
		return nil, err
	}
	return l.stage.NewAdapter(v.Rank, values)
}
