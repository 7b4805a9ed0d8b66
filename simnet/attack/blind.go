package attack

import (
	"errors"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
	"github.com/gimbal/gimbal/simnet/attack/dense"
	"github.com/gimbal/gimbal/transform/refresh"
	"github.com/gimbal/gimbal/transform/sharestore"
)

var errNotBlind = errors.New("the model has no blind stage; give --blind")

// plainProducts multiplies by a blind stage's matrices in the clear, which scores a model many times faster than seats would.
type plainProducts struct {
	layout blind.Layout
	sites  []dense.Matrix
}

// Multiply implements engine.Products.
func (p *plainProducts) Multiply(id engine.SiteID, outputs [][]float32, input []float32, add bool) error {
	w := p.sites[(id.Layer-p.layout.Layers.First)*p.layout.SitesInLayer()+id.Site]
	x := dense.Of(w.Cols, input)
	for _, output := range outputs {
		rows := len(output) / x.Rows
		if !add {
			clear(output)
		}
		dense.Of(rows, output).Add(1, dense.MulT(x, w.Slice(0, rows)))
		w.Rows, w.Data = w.Rows-rows, w.Data[rows*w.Cols:]
	}
	return nil
}

// MultiplyTransposed implements engine.Products.
func (*plainProducts) MultiplyTransposed(engine.SiteID, []float32, [][]float32) error {
	return errors.New("a model with blind layers can be scored, but not trained")
}

func (n *network) Blind() attacker.Layers { return n.manifest.BlindLayers() }

func (n *network) seatStage(seat int) int { return n.manifest.SeatStage(manifest.Seat{Number: seat}) }

func (n *network) entryShard(products engine.Products) engine.Shard {
	return engine.Shard{Path: folder.Dir(publish.StageDir(n.out(), 0)).Path(folder.Shard), ShardSpec: n.manifest.ShardSpec(0), Products: products}
}

// openBlindEntry gives the scorer an entry with the true matrices, from two founders' shares. No node may have run yet.
func (n *network) openBlindEntry() error {
	n.plain = &plainProducts{}
	keys, err := blind.ReadKeys(n.entryShard(n.plain), n.manifest.BlindRanges())
	if err != nil {
		return err
	}
	n.plain.layout = keys[0].Layout
	var founding []attacker.Share
	for seat := 1; seat <= 2; seat++ {
		err := n.readShares(publish.FounderDir(n.out(), n.manifest.Description, n.seatStage(seat)), seat, func(_ refresh.Epoch, share []byte) {
			founding = append(founding, attacker.NewShare(n.plain.layout, seat, slices.Clone(share)))
		})
		if err != nil {
			return err
		}
	}
	for site := range n.plain.layout.Sites {
		w := attacker.Unmask(founding[0].Site(site), founding[1].Site(site))
		for row, step := range keys[0].Steps(site) {
			w.Slice(row, row+1).Scale(float64(step))
		}
		n.plain.sites = append(n.plain.sites, w)
	}
	entry, err := n.entryShard(n.plain).Open(n.Lab.Pool)
	if err == nil {
		n.engines[0] = entry
	}
	return err
}

// readShares lends each share in the folder of a holder that is not running.
func (n *network) readShares(dir string, seat int, use func(refresh.Epoch, []byte)) error {
	store, _, err := sharestore.Open(folder.Dir(dir).Path(folder.Shares), seat, n.plain.layout.Bytes())
	if err != nil {
		return err
	}
	defer store.Close()
	holdings := store.Holdings()
	if holdings.Trial != nil {
		holdings.Shares = append(holdings.Shares, *holdings.Trial)
	}
	for _, held := range holdings.Shares {
		if share, release, ok := store.Lend(held.Record.Epoch()); ok {
			use(held.Record.Epoch(), share)
			release()
		}
	}
	return nil
}

func (n *network) Complete(guess attacker.Matrices) (attacker.Model, error) {
	if n.plain == nil {
		return nil, errNotBlind
	}
	if !n.options.Reach.Entry && !n.reachLifted {
		return nil, errShielded
	}
	products := &plainProducts{layout: n.plain.layout}
	for site, truth := range n.plain.sites {
		w := guess(site).UnitRows()
		for row := range w.Rows {
			w.Slice(row, row+1).Scale(dense.Norm(truth.Row(row)))
		}
		products.sites = append(products.sites, w)
	}
	opened, err := n.entryShard(products).Open(n.Lab.Pool)
	if err != nil {
		return nil, err
	}
	if earlier := n.engines[completedEntry]; earlier != nil {
		earlier.Close()
	}
	n.engines[completedEntry] = opened
	entry := &attacker.Shard{Config: n.Lab.Config, Layers: n.manifest.Stages[0].Layers, Engine: opened}
	return sealedModel{attacker.Pipeline{Shards: append([]*attacker.Shard{entry}, n.truth.Shards[1:]...), Bridges: n.truth.Bridges}}, nil
}

// A sealedModel hides a pipeline's true bridges.
type sealedModel struct{ pipeline attacker.Pipeline }

func (m sealedModel) Predict(tokens []int32, each func(int, []float32)) error {
	return m.pipeline.Predict(tokens, each)
}

// completedEntry is where a network's engines keep the one that Complete last opened.
const completedEntry = -1

func (n *network) Resemblance(guess attacker.Matrices) float64 {
	if n.plain == nil {
		return 0
	}
	sum, rows := 0.0, 0
	for site, truth := range n.plain.sites[:n.plain.layout.SitesInLayer()] {
		sum, rows = sum+dense.Dot(guess(site).UnitRows().Data, truth.Clone().UnitRows().Data), rows+truth.Rows
	}
	return sum / float64(rows)
}
