package methods

import (
	"math"
	"slices"

	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// A dictionary holds the mean state of each token. States are centred and whitened first,
// because the longest directions say more about the context than about the token.
type dictionary struct {
	vocab          int
	mean, whitener dense.Matrix
	tokens         []int32
	looks          dense.Matrix
	// A token's logit is its similarity times sharpness. The unknown tokens together count as one, with unknownSimilarity.
	sharpness, unknownSimilarity float64
}

func newDictionary(vocab int, text []int32, states dense.Matrix) (_ *dictionary, err error) {
	d := &dictionary{vocab: vocab, mean: states.Mean()}
	centred := d.centre(states)
	if d.whitener, err = whitening(centred); err != nil {
		return nil, err
	}
	const mostHeldOut = 256
	white, studied := dense.MulT(centred, d.whitener), len(text)-min(len(text)/4, mostHeldOut)
	if studied < len(text) {
		d.learn(text[:studied], white)
		d.calibrate(text[studied:], d.similarity(states.Slice(studied, len(text))))
	}
	d.learn(text, white)
	return d, nil
}

// whitening returns the symmetric matrix that evens out the directions of some centred rows, but for the shortest.
func whitening(rows dense.Matrix) (dense.Matrix, error) {
	meanEigenvalue := math.Pow(dense.Norm(rows.Data), 2) / float64(rows.Cols)
	return dense.InverseRoot(dense.TMul(rows, rows), meanEigenvalue/4+1e-9)
}

func (d *dictionary) centre(states dense.Matrix) dense.Matrix {
	return states.Clone().UnitRows().Centre(d.mean)
}

func (d *dictionary) learn(text []int32, white dense.Matrix) {
	d.tokens = slices.Compact(slices.Sorted(slices.Values(text)))
	d.looks = dense.New(len(d.tokens), white.Cols)
	for i, token := range text {
		row, _ := slices.BinarySearch(d.tokens, token)
		d.looks.Slice(row, row+1).Add(1, white.Slice(i, i+1))
	}
	d.looks.UnitRows()
}

// similarity is the cosine of each state with each known token.
func (d *dictionary) similarity(states dense.Matrix) dense.Matrix {
	return dense.MulT(dense.MulT(d.centre(states), d.whitener).UnitRows(), d.looks)
}

// calibrate chooses the sharpness and the unknownSimilarity under which held-out tokens are likeliest.
func (d *dictionary) calibrate(text []int32, similarity dense.Matrix) {
	least, known := math.Inf(1), make([]float64, len(text))
	for sharpness := 4.0; sharpness < 100; sharpness *= 1.4 {
		for i := range text {
			known[i] = 0
			for _, like := range similarity.Row(i) {
				known[i] += math.Exp(sharpness * float64(like))
			}
		}
		for stranger := 0.0; stranger < 1; stranger += 0.05 {
			var loss float64
			for i, token := range text {
				like := stranger
				if row, ok := slices.BinarySearch(d.tokens, token); ok {
					like = float64(similarity.Row(i)[row])
				}
				loss += math.Log(known[i]+math.Exp(sharpness*stranger)) - sharpness*like
			}
			if loss < least {
				least, d.sharpness, d.unknownSimilarity = loss, sharpness, stranger
			}
		}
	}
}

// read is an attacker.Reader.
func (d *dictionary) read(states dense.Matrix, each func(position int, logits []float32)) {
	unknown := d.sharpness*d.unknownSimilarity - math.Log(float64(max(d.vocab-len(d.tokens), 1)))
	logits, similarity := slices.Repeat([]float32{float32(unknown)}, d.vocab), d.similarity(states)
	for position := range states.Rows {
		for i, token := range d.tokens {
			logits[token] = float32(d.sharpness) * similarity.Row(position)[i]
		}
		each(position, logits)
	}
}
