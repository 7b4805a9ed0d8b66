package adapters

import (
	"context"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/node/control"
)

const maxRuns = 4

// A Run is a stage's side of a training session. One goroutine uses it, and closes it once.
type Run struct {
	*train.Stage
	loader *Loader
	slot   *stage.Slot
}

// Train reserves what a run needs.
func (l *Loader) Train(settings train.Settings) (_ *Run, err error) {
	place := l.place()
	if err := l.stage.Engine().CannotLearn(); err != nil {
		return nil, wire.Refuse(wire.Unavailable, "this peer of stage %d takes no training: %v", place.Number, err)
	}
	if err := settings.Validate(place.Config); err != nil {
		return nil, wire.Refuse(wire.Invalid, "%v", err)
	}
	r := &Run{loader: l}
	if r.slot, err = l.reserve(place, settings); err != nil {
		return nil, err
	}
	if r.Stage, err = train.New(l.stage.Engine(), place, settings); err != nil {
		r.release()
		return nil, err
	}
	r.Wrap = l.wrap
	return r, nil
}

func (l *Loader) reserve(place train.Place, settings train.Settings) (*stage.Slot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.runs == maxRuns {
		return nil, wire.RefuseBusy(time.Minute, "stage %d is already training %d runs", place.Number, maxRuns)
	}
	m, tokens := l.Pieces.Self.Manifest, 1
	if l.bounded {
		need := train.Memory(place, settings)
		if l.runs == 0 { // The others share its transposes.
			need += train.TransposeBytes(m.Stages[place.Number].Shard.Bytes, m.Quant)
		}
		perToken := engine.CacheBytesPerToken(m.Config, place.Layers, m.Quant)
		if tokens = int(need / perToken); engine.WholePages(tokens) > l.stage.Memory() {
			return nil, wire.Refuse(wire.Invalid, "tuning needs about %s at stage %d, and its holder's --memory leaves %s; lower --window or --rank, or have its operator raise --memory",
				printable.Size(need), place.Number, printable.Size(int64(l.stage.Memory())*perToken))
		}
	}
	slot, err := l.stage.SetAside(tokens)
	if err != nil {
		return nil, control.ReserveRefusal(err)
	}
	l.runs++
	return slot, nil
}

// Obey carries out an order. A minibatch's rows cross ends.
func (r *Run) Obey(ctx context.Context, order control.Order, ends train.Ends) (result control.Result, err error) {
	switch store := r.loader.Pieces; {
	case order.Plan != nil:
		result.Norms, err = r.ForwardBackward(*order.Plan, ends)
	case order.Step != nil:
		err = r.Step(*order.Step)
	case order.Save != nil:
		result.Piece, err = store.Put(ctx, order.Save.Claim, r.Save(order.Save.Final))
	case order.Load.Defined():
		var piece []byte
		if piece, err = store.Read(order.Load); err == nil {
			err = r.Load(piece)
		}
	default:
		err = wire.Refuse(wire.Invalid, "the order is of no kind that this peer knows")
	}
	return result, err
}

// Close frees what the run reserved.
func (r *Run) Close() {
	r.Stage.Close()
	r.release()
}

func (r *Run) release() {
	r.slot.Release()
	l := r.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.runs--; l.runs == 0 {
		l.stage.Engine().DropTransposes()
	}
}
