package attacker

import (
	"context"
	"slices"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// Seats is the part of a Network that has a blind stage.
type Seats interface {
	// Blind returns the blind stage's layers, which are the last of the entry's. There are none unless the user asked for them.
	Blind() Layers
	// HoldSeats runs the swarm while the attacker takes its turns. In each it joins some seats, from 1 to 3, under new names,
	// watches, and goes. More than one seat at a time is beyond any Reach.
	HoldSeats(ctx context.Context, watch Watch, turns ...[]int) (*Haul, error)
	// Complete makes a model from a guess at the blind matrices. It concedes all else: the entry's shard,
	// each row's length, and the ordinary stages with their bridges. The model lasts until the next call.
	Complete(guess Matrices) (Model, error)
	// Resemblance is the mean cosine of a guess's rows with the true ones, in the first blind layer: 1 if it is exact,
	// and near 0 by chance. An attack may report it, but must not use it to choose a guess.
	Resemblance(guess Matrices) float64
}

// Matrices returns the stacked matrices of a site of the blind stage, in the entry's basis. Each layer has four sites:
// query, key and value; output; gate and up; and down.
type Matrices func(site int) dense.Matrix

// A Watch says what happens in each of the attacker's turns. The other parties do the same in every turn, which favours the attacker.
type Watch struct {
	// Prompt, unless empty, is sent by the attacker as a client.
	Prompt []int32
	// Client has another client send the first scored window, and Tuner has a tuner train on a window that nobody else has.
	Client, Tuner bool
	// Vanish ends a turn by stopping, while its lease still runs. Otherwise the publisher revokes the attacker.
	Vanish bool
}

// A Haul is all that the attacker kept from its turns.
type Haul struct {
	// Shares has every share that it was ever given or made.
	Shares []Share
	// Own, Client and Tuner have what each seat got as the first site's input, with a row for each token.
	// Gradient has what it got of the tuner's gradient at the last site.
	Own, Client, Tuner, Gradient []Masked
	// ScoreReader scores a reader on a guess at the client's states, and ScoreTranscript a guess at the tuner's example.
	// An attack may report them, but must not use them to choose a guess.
	ScoreReader     func(states dense.Matrix, read Reader) Reading
	ScoreTranscript func(Transcript) Accuracy
}

// A Share is a seat's share of every blind matrix, in one epoch.
type Share struct {
	Seat   int
	layout blind.Layout
	bytes  []byte
}

// NewShare keeps the bytes.
func NewShare(layout blind.Layout, seat int, bytes []byte) Share { return Share{seat, layout, bytes} }

// Site returns the share of one site's matrices.
func (s Share) Site(site int) Masked {
	shape := s.layout.Sites[site]
	m := Masked{Seat: s.Seat, Cols: shape.Inputs}
	for prime := range shape.Primes {
		m.Residues = append(m.Residues, s.layout.Residues(s.bytes, site, prime))
	}
	return m
}

// A Masked is what one seat has of a matrix of integers: the matrix plus the seat's number times a random one.
type Masked struct {
	Seat, Cols int
	// Residues has the values row by row, as signed bytes, modulo 251, 241, 239 and perhaps 233.
	Residues [][]byte
}

// Unmask returns the matrix, if two seats have it under the same mask, and otherwise noise.
// Given one seat's twice, it returns that one's integers as they stand.
func Unmask(a, b Masked) dense.Matrix {
	weights, factor := [blind.SeatCount]int32{int32(b.Seat), int32(-a.Seat)}, b.Seat-a.Seat
	if factor == 0 {
		weights, factor = [blind.SeatCount]int32{1}, 1
	}
	integers, first, second := make([]int32, len(a.Residues[0])), slices.Concat(a.Residues...), slices.Concat(b.Residues...)
	blind.Site{Primes: len(a.Residues)}.Combine(integers, [blind.SeatCount][]byte{first, second, second}, weights)
	m := dense.New(len(integers)/a.Cols, a.Cols)
	for i, v := range integers {
		m.Data[i] = float32(v) / float32(factor)
	}
	return m
}
