package diloco

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// A Mark names a stage's checkpoint.
type Mark struct {
	Round int  `json:"round"`
	Root  Hash `json:"root"`
}

// window is how many rounds' updates a holder keeps. Any more would be larger than the checkpoint.
const window = 8

// A checkpoint has each weight and its outer momentum. Its head is its round, and the hashes of the updates that led to it,
// newest first. So whoever knows its hash can check those too.
type checkpoint struct{ *blob }

const stateBytes = 8

func (s Shape) checkpoints() layout {
	return layout{s, 8 + window*hashBytes, func(values int) int { return stateBytes * values }}
}

func (s Shape) firstCheckpoint(weights []float32) checkpoint {
	pieces := make([][]byte, s.pieces())
	for i := range pieces {
		from, to := s.span(i)
		pieces[i] = make([]byte, stateBytes*(to-from))
		for j, w := range weights[from:to] {
			putFloat(pieces[i][stateBytes*j:], w)
		}
	}
	return checkpoint{newBlob(make([]byte, s.checkpoints().head), pieces)}
}

func (c checkpoint) round() int { return int(binary.LittleEndian.Uint64(c.index)) }

func (c checkpoint) mark() Mark { return Mark{c.round(), c.root()} }

// updateOf returns the hash of a recent round's update.
func (c checkpoint) updateOf(round int) (_ Hash, known bool) {
	age := c.round() - round
	if age < 0 || age >= window {
		return Hash{}, false
	}
	root := Hash(c.index[8+age*hashBytes:])
	return root, root != Hash{}
}

// renumbered has the same pieces, as the checkpoint of a later round that no update leads to.
func (c checkpoint) renumbered(round int) checkpoint {
	index := slices.Clone(c.index)
	clear(index[:8+window*hashBytes])
	binary.LittleEndian.PutUint64(index, uint64(round))
	return checkpoint{&blob{index, c.pieces}}
}

// addTo adds the weights, or their negatives, to values.
func (c checkpoint) addTo(values []float32, sign float32) {
	for _, piece := range c.pieces {
		for i := range len(piece) / stateBytes {
			values[i] += float32(sign * getFloat(piece[stateBytes*i:]))
		}
		values = values[len(piece)/stateBytes:]
	}
}

// Outer is the Nesterov step that applies a round's mean change.
type Outer struct{ Rate, Momentum float32 }

// An update is a round's mean change, quantised again. Its head is the hash of the checkpoint before it, and the outer step.
// It is all that goes to disk in a round, and all that a holder needs which is catching up.
type update struct{ *blob }

func (s Shape) updates() layout { return layout{s, hashBytes + 8, quantisedBytes} }

func updateHead(base Hash, outer Outer) []byte {
	head := append(base[:], make([]byte, 8)...)
	putFloat(head[hashBytes:], outer.Rate)
	putFloat(head[hashBytes+4:], outer.Momentum)
	return head
}

func (u update) base() Hash { return Hash(u.index) }

// step takes one piece of a checkpoint through the round.
func (u update) step(piece int, state []byte) {
	rate, keep := getFloat(u.index[hashBytes:]), getFloat(u.index[hashBytes+4:])
	for at, block := range blocks(u.pieces[piece]) {
		scale := getFloat(block)
		for i, q := range block[scaleBytes:] {
			pair := state[stateBytes*(at+i):][:stateBytes]
			change := float32(scale * float32(int8(q)))
			momentum := float32(keep*getFloat(pair[4:])) + change
			putFloat(pair, getFloat(pair)+float32(rate*(change+float32(keep*momentum))))
			if keep == 0 {
				momentum = 0
			}
			putFloat(pair[4:], momentum)
		}
	}
}

// A successor is a checkpoint that has been worked out and not yet taken.
type successor struct {
	update update
	index  []byte
}

func (s successor) root() Hash { return sha256.Sum256(s.index) }

// next leaves c as it is, and needs memory for only one piece.
func (c checkpoint) next(u update) *successor {
	root := u.root()
	index := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(c.round()+1)), root[:], c.index[8:][:(window-1)*hashBytes])
	var scratch []byte
	for i, piece := range c.pieces {
		scratch = append(scratch[:0], piece...)
		u.step(i, scratch)
		index = appendHash(index, scratch)
	}
	return &successor{u, index}
}

func (c checkpoint) become(s *successor) {
	for i, piece := range c.pieces {
		s.update.step(i, piece)
	}
	c.index = s.index
}
