package diloco

import (
	"math"
	"slices"
)

// A Flaw is why a listed change is not accepted.
type Flaw string

// The flaws. Only Malformed proves anything about the holder, since a neighbour's bad gradients can cause the others.
const (
	Malformed   Flaw = "its change is not a finite number, or is beyond any optimiser's"
	TooLong     Flaw = "its change is far longer than the others"
	Disagrees   Flaw = "its change does not agree with the others"
	Unconfirmed Flaw = "no two changes agree"
)

// A Weighing is what a stage's holders make of one change. The entry sees it, so Weight is coarse.
type Weighing struct {
	Weight int  `json:"weight"` // out of fullWeight
	Flaw   Flaw `json:"flaw,omitempty"`
}

const (
	fullWeight = 16
	// A change of more than so many times the median length is left out.
	farLonger = 4
	// Noise reaches this many standard deviations of agreement once in 30,000 times.
	beyondChance = 4
)

// weigh returns each change's weighing, and its factor in the mean.
func (s Shape) weigh(changes []*blob, tokens []int) ([]Weighing, []float32) {
	weighings := make([]Weighing, len(changes))
	lengths, paces := make([]float64, len(changes)), make([]float64, len(changes))
	var sound []int
	for i, change := range changes {
		if !wellFormed(change) {
			weighings[i].Flaw = Malformed
			continue
		}
		// A change grows with the tokens behind it: as their root where it is noise, and in proportion where it is not.
		t := float64(tokens[i])
		lengths[i] = math.Sqrt(dot(change, change))
		paces[i] = lengths[i] / math.Sqrt(t*math.Sqrt(t))
		sound = append(sound, i)
	}
	factors := make([]float32, len(changes))
	if len(sound) == 0 {
		return weighings, factors
	}
	usualPace := sorted(paces, sound)[(len(sound)-1)/2]
	agreements := agreements(changes, lengths, sound)
	usual, chance := sorted(agreements, sound)[len(sound)/2], beyondChance/math.Sqrt(float64(s.Values))
	var total float64
	for _, i := range sound {
		switch w := &weighings[i]; {
		case len(sound) == 1:
			w.Weight = fullWeight
		case len(sound) > 2 && paces[i] > farLonger*usualPace:
			w.Flaw = TooLong
		case usual <= chance:
			w.Weight, w.Flaw = fullWeight, Unconfirmed
		case agreements[i] <= chance:
			w.Flaw = Disagrees
		default:
			w.Weight = int(math.Ceil(fullWeight * min(agreements[i]/usual, 1)))
		}
		total += float64(weighings[i].Weight * tokens[i])
	}
	for _, i := range sound {
		if weighings[i].Weight > 0 && paces[i] > 0 {
			factors[i] = float32(float64(weighings[i].Weight*tokens[i]) / total * min(usualPace/paces[i], 1))
		}
	}
	return weighings, factors
}

// agreements gives each change the cosine that it reaches with at least half of the others.
func agreements(changes []*blob, lengths []float64, among []int) []float64 {
	cosines := make([][]float64, len(changes))
	for n, i := range among {
		for _, j := range among[:n] {
			var cosine float64
			if lengths[i] > 0 && lengths[j] > 0 {
				cosine = dot(changes[i], changes[j]) / lengths[i] / lengths[j]
			}
			cosines[i], cosines[j] = append(cosines[i], cosine), append(cosines[j], cosine)
		}
	}
	medians := make([]float64, len(changes))
	for i, row := range cosines {
		if slices.Sort(row); len(row) > 0 {
			medians[i] = row[len(row)/2]
		}
	}
	return medians
}

func sorted(values []float64, among []int) (picked []float64) {
	for _, i := range among {
		picked = append(picked, values[i])
	}
	slices.Sort(picked)
	return picked
}

// average makes a round's update. A lone change is taken as it is.
func (s Shape) average(base Hash, outer Outer, changes []*blob, tokens []int) (update, []Weighing) {
	weighings, factors := s.weigh(changes, tokens)
	if len(changes) < 2 {
		outer = Outer{Rate: 1}
	}
	pieces, sums := make([][]byte, s.pieces()), make([]float32, min(s.Piece, s.Values))
	for p := range pieces {
		from, to := s.span(p)
		clear(sums)
		for i, change := range changes {
			if factors[i] > 0 {
				addScaled(sums, change.pieces[p], factors[i])
			}
		}
		pieces[p] = quantise(sums[:to-from])
	}
	return update{newBlob(updateHead(base, outer), pieces)}, weighings
}
