// Package adapters puts adapters on a peer's stage: those of the versions that it serves, and those that it is training.
package adapters

import (
	"maps"
	"sync"
	"weak"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/pieces"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// A Shelf is safe for concurrent use.
type Shelf struct {
	Pieces *pieces.Store
	stage  *stage.Stage
	engine *engine.Stage // nil on a GPU
	// bounded says that training counts against the stage's memory.
	bounded bool

	mu sync.Mutex
	// An adapter is in memory while a cache uses it, or it was the last to be asked for.
	loaded map[cid.Cid]weak.Pointer[engine.Adapter]
	last   *engine.Adapter
	runs   int
}

// New returns the shelf of a stage. bounded says that its operator has limited its memory.
func New(store *pieces.Store, s *stage.Stage, bounded bool) *Shelf {
	return &Shelf{Pieces: store, stage: s, engine: s.GoEngine(), bounded: bounded, loaded: map[cid.Cid]weak.Pointer[engine.Adapter]{}}
}

// Trains reports whether the stage's engine takes adapters at all.
func (s *Shelf) Trains() bool { return s.engine != nil }

// Served lists the versions that the stage can serve now.
func (s *Shelf) Served() []versions.Version {
	if !s.Trains() {
		return nil
	}
	return s.Pieces.Complete()
}

func (s *Shelf) place() train.Place {
	self := s.Pieces.Self
	m := self.Manifest
	return train.Place{Config: m.Config, Layers: self.Held().Layers, Number: self.Stage, Stages: len(m.Stages)}
}

func (s *Shelf) refuseGPU() error {
	return wire.Refuse(wire.Unavailable, "this peer of stage %d computes on a GPU, which neither trains nor serves tuned versions; run one with --device cpu", s.Pieces.Self.Stage)
}

// Check says why the stage cannot serve a version.
func (s *Shelf) Check(id cid.Cid) (versions.Version, error) {
	v, stored := s.Pieces.Versions.Get(id)
	if !stored {
		return v, wire.Refuse(wire.Unavailable, "that version has been replaced or removed, or has not reached this peer yet; ask again")
	}
	if err := s.Pieces.Versions.Stopped(v); err != nil {
		return v, wire.Refuse(wire.Unavailable, "version %s is stopped: %v", v.Name, err)
	}
	if !s.Trains() {
		return v, s.refuseGPU()
	}
	if !s.Pieces.Has(v) {
		return v, RefuseMissing(s.Pieces.Self.Stage)
	}
	return v, nil
}

// RefuseMissing is the refusal for a version that a stage cannot serve.
func RefuseMissing(stage int) error {
	return wire.Refuse(wire.Unavailable, "no linked holder of stage %d has that version's piece and computes on a CPU; start one, "+
		"or have the publisher restore the piece with `peernode recover --versions`", stage)
}

// Adapter returns a version's, or nil for the base model, whose CID is undefined.
func (s *Shelf) Adapter(id cid.Cid) (*engine.Adapter, error) {
	if !id.Defined() {
		return nil, nil
	}
	v, err := s.Check(id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	adapter := s.loaded[id].Value()
	if adapter == nil {
		if adapter, err = s.load(v); err != nil {
			return nil, wire.Refuse(wire.Unavailable, "version %s: %v", v.Name, err)
		}
		maps.DeleteFunc(s.loaded, func(_ cid.Cid, p weak.Pointer[engine.Adapter]) bool { return p.Value() == nil })
		s.loaded[id] = weak.Make(adapter)
	}
	s.last = adapter
	return adapter, nil
}

func (s *Shelf) load(v versions.Version) (*engine.Adapter, error) {
	place := s.place()
	piece, err := s.Pieces.Read(v.Pieces[place.Number].CID)
	if err != nil {
		return nil, err
	}
	values, err := train.Values(piece, place.Config, place.Layers, v.Rank)
	if err != nil {
		return nil, err
	}
	return s.engine.NewAdapter(v.Rank, values)
}
