package stage

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
)

// A replay is not paid for, so each row that a stage computes buys only so many.
const replaysPerRow = 8

// An outputFormat is how a stage keeps what it has put out: as exactly as a link carries it. The zero value keeps nothing.
type outputFormat struct {
	width, rowBytes int
	exact           bool
	// unit is the bytes in a token of the stage's room.
	unit int64
}

// outputsOf keeps nothing for the last stage, which has no holder after it to replay to.
func outputsOf(shard model.ShardSpec) outputFormat {
	c := shard.Config
	if shard.Layers.End == c.Layers {
		return outputFormat{}
	}
	f := outputFormat{width: c.Width, rowBytes: 4 + 2*c.Width, unit: max(engine.CacheBytesPerToken(c, shard.Layers, shard.Quant), 1)}
	if shard.Quant == model.F32 {
		f.exact, f.rowBytes = true, 4*c.Width
	}
	return f
}

func (f outputFormat) bytes(tokens int) int64 {
	return int64(engine.WholePages(tokens)+tree.Slots) * int64(f.rowBytes)
}

// charge is bytes in tokens of the stage's room.
func (f outputFormat) charge(tokens int) int {
	if f.rowBytes == 0 {
		return 0
	}
	return int((f.bytes(tokens) + f.unit - 1) / f.unit)
}

// All tiers write the same bytes, and opening a stage reports the error.
func tier() kernel.Tier {
	chosen, _ := kernel.Chosen()
	return chosen
}

func (f outputFormat) encode(row []byte, x []float32) {
	if f.exact {
		for i, v := range x {
			binary.LittleEndian.PutUint32(row[4*i:], math.Float32bits(v))
		}
		return
	}
	scale := max(tier().Peak(x), 1e-30)
	binary.LittleEndian.PutUint32(row, math.Float32bits(scale))
	tier().EncodeHalves(row[4:], x, 1/scale)
}

func (f outputFormat) decode(x []float32, row []byte) {
	if !f.exact {
		tier().DecodeHalves(x, row[4:], math.Float32frombits(binary.LittleEndian.Uint32(row)))
		return
	}
	for i := range x {
		x[i] = math.Float32frombits(binary.LittleEndian.Uint32(row[4*i:]))
	}
}

// outputs are the states that a stage has put out for a session's first tokens. They stay with its cache, so that a new holder
// of the next stage can fill its own cache while this one computes nothing. The zero value keeps none.
type outputs struct {
	outputFormat
	pages [][]byte
	rows  int
	// guesses has a row for each slot of the tree.
	guesses []byte
	// replayable is how many rows may still be replayed.
	replayable int
}

func (o *outputs) row(position int) []byte {
	page := position / engine.PageTokens
	if page == len(o.pages) {
		o.pages = append(o.pages, make([]byte, engine.PageTokens*o.rowBytes))
	}
	return o.pages[page][position%engine.PageTokens*o.rowBytes:][:o.rowBytes]
}

// cut forgets the rows from a position on.
func (o *outputs) cut(position int) {
	o.rows = min(o.rows, position)
	pages := engine.WholePages(o.rows) / engine.PageTokens
	clear(o.pages[pages:])
	o.pages = o.pages[:pages]
}

func (o *outputs) guess(slot uint8) []byte {
	if o.guesses == nil {
		o.guesses = make([]byte, tree.Slots*o.rowBytes)
	}
	return o.guesses[int(slot)*o.rowBytes:][:o.rowBytes]
}

// write takes a frame whose known tokens start at a position, unless some rows before it are missing.
func (o *outputs) write(position int, growth tree.Growth, x []float32) {
	first := position - len(growth.Grafts)
	if o.rowBytes == 0 || first > o.rows {
		return
	}
	o.replayable += replaysPerRow * len(x) / o.width
	o.rows = first
	for _, slot := range growth.Grafts {
		copy(o.row(o.rows), o.guess(slot))
		o.rows++
	}
	for ; len(x) > len(growth.Slots)*o.width; x = x[o.width:] {
		o.encode(o.row(o.rows), x[:o.width])
		o.rows++
	}
	for i, slot := range growth.Slots {
		o.encode(o.guess(slot), x[i*o.width:][:o.width])
	}
}

// KeepOutputs has each session keep its outputs for Replay, if there is room for them. It comes before any session.
func (s *Stage) KeepOutputs(shard model.ShardSpec) { s.outputs = outputsOf(shard) }

// CanReplay reports whether Replay can give all of the first Len tokens.
func (t *Slot) CanReplay() bool { return min(t.outputs.rows, t.outputs.replayable) >= t.Len() }

// Replay returns what Forward made of so many tokens, and computes nothing. The states last until the slot's next Replay or Embed.
func (t *Slot) Replay(position, tokens int) ([]float32, error) {
	o := &t.outputs
	if position < 0 || tokens < 1 || position+tokens > min(o.rows, t.Len()) {
		return nil, fmt.Errorf("the outputs of %d tokens at position %d were not kept", tokens, position)
	}
	if tokens > o.replayable {
		return nil, fmt.Errorf("outputs are replayed at most %d times", replaysPerRow)
	}
	o.replayable -= tokens
	x := t.embedded.Rows(tokens, o.width)
	for i := range tokens {
		o.decode(x[i*o.width:][:o.width], o.row(position+i))
	}
	return x, nil
}
