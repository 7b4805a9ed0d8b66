package drafter

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"time"
)

// magic ends with the version of the format, which changes with the network's shape and the ranker's features.
const magic = "gimbal drafter 1"

// Progress is what has been spent on a head.
type Progress struct {
	Tokens int64
	Time   time.Duration
	// Finished is the budget that has been used up, or zero.
	Finished time.Duration
	// Accuracy is as Learn returns it.
	Accuracy float64
}

// A file is a header, then the head's floats and phrases unless it has none, and a CRC-32 of all that. Numbers are little-endian.
type header struct {
	Magic   [len(magic)]byte
	Binding [sha256.Size]byte
	Progress
	Spread  float32
	Phrases uint32
}

// MaxFileBytes bounds the file of a model's head.
func (m Model) MaxFileBytes() int64 {
	return int64(binary.Size(header{}) + 4*m.floats() + maxPhrases*binary.Size(phrase{}) + crc32.Size)
}

func (m Model) floats() int { return shapeOf(m.Width).size() + 2*m.Width + rankerSize }

// binding covers the weights' name and, through an embedding, their basis.
func (m Model) binding() (sum [sha256.Size]byte, err error) {
	embedding := make([]float32, m.Width)
	if err := m.Ends.Embed([]int32{int32(m.Vocab / 2)}, embedding); err != nil {
		return sum, err
	}
	data, err := binary.Append([]byte(m.Weights), binary.LittleEndian, embedding)
	return sha256.Sum256(data), err
}

// Encode returns the file of a head, which may be nil.
func (m Model) Encode(h *Head, progress Progress) (data []byte, err error) {
	first := header{Magic: [len(magic)]byte([]byte(magic)), Progress: progress}
	if first.Binding, err = m.binding(); err != nil {
		return nil, err
	}
	parts := []any{&first}
	if h != nil {
		first.Spread, first.Phrases = h.scales.spread, uint32(len(h.phrases))
		parts = append(parts, h.weights, h.scales.state, h.scales.embedding, []float32(h.ranker), h.phrases)
	}
	for _, part := range parts {
		if data, err = binary.Append(data, binary.LittleEndian, part); err != nil {
			return nil, err
		}
	}
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), nil
}

var errDamaged = errors.New("it is damaged")

// Decode reads what Encode wrote for the same model.
func (m Model) Decode(data []byte) (*Head, Progress, error) {
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, Progress{}, errDamaged
	}
	var first header
	rest := bytes.NewReader(data[:end])
	if binary.Read(rest, binary.LittleEndian, &first) != nil || string(first.Magic[:]) != magic {
		return nil, Progress{}, errors.New("it is in another format")
	}
	if binding, err := m.binding(); err != nil || binding != first.Binding {
		return nil, Progress{}, errors.Join(errors.New("it is for other weights"), err)
	}
	if p := first.Progress; min(p.Tokens, int64(p.Time), int64(p.Finished)) < 0 || !(p.Accuracy >= 0 && p.Accuracy <= 1) {
		return nil, Progress{}, errDamaged
	}
	if rest.Len() == 0 {
		return nil, first.Progress, nil
	}
	h, err := m.decodeHead(first, rest)
	if err != nil {
		return nil, Progress{}, err
	}
	return h, first.Progress, nil
}

func (m Model) decodeHead(first header, rest *bytes.Reader) (*Head, error) {
	if first.Phrases > maxPhrases || rest.Len() != 4*m.floats()+int(first.Phrases)*binary.Size(phrase{}) || !(first.Spread > 0 && first.Spread <= math.MaxFloat32) {
		return nil, errDamaged
	}
	floats, h := make([]float32, m.floats()), &Head{model: m, shape: shapeOf(m.Width), phrases: make(phrases, first.Phrases)}
	if err := errors.Join(binary.Read(rest, binary.LittleEndian, floats), binary.Read(rest, binary.LittleEndian, h.phrases)); err != nil {
		return nil, err
	}
	isForeign := func(p phrase) bool { return slices.ContainsFunc(p.Followers[:], m.lacks) }
	if !isFinite(m.Ends.Pool().Tier(), floats) || slices.ContainsFunc(h.phrases, isForeign) {
		return nil, errDamaged
	}
	take := func(n int) (taken []float32) {
		taken, floats = floats[:n:n], floats[n:]
		return taken
	}
	h.weights, h.scales, h.ranker = take(h.shape.size()), scales{take(m.Width), take(m.Width), first.Spread}, take(rankerSize)
	return h, h.pack()
}
