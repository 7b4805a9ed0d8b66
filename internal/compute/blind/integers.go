package blind

import (
	"math"
	"math/big"
	"math/bits"

	"github.com/gimbal/gimbal/internal/compute/kernel"
)

// The products of the first three primes, and of all four.
const (
	modulus3 = 251 * 241 * 239
	modulus4 = modulus3 * 233
)

func (s Site) modulus() int64 {
	if s.Primes == 3 {
		return modulus3
	}
	return modulus4
}

// longest is the greatest length of a row or of an input. By Cauchy-Schwarz, their product is then under half the modulus.
func (s Site) longest() int64 { return int64(math.Sqrt(float64(s.modulus() / 2))) }

// round sets dst to values over a step, which it returns. The step is nearly the least that leaves dst no longer than longest.
// Values that are not all finite give zeros, and a step of NaN.
func round(tier kernel.Tier, dst []int32, values []float32, longest int64) (step float64) {
	squares := tier.SumSquares(values)
	if squares == 0 || !(squares <= math.MaxFloat64) {
		clear(dst)
		return squares * 0
	}
	scale := float64(longest) / math.Sqrt(squares)
	for shrink := 0.999; ; shrink *= shrink {
		scale *= shrink
		if tier.Round(dst, values, scale) <= longest*longest {
			return 1 / scale
		}
	}
}

// split gives seat i the residues of values plus i times fresh noise.
func split(tier kernel.Tier, shares *[SeatCount][]byte, values []int32, prime int32, noise *uniform) {
	// The last share holds the noise until its turn.
	first, second, third := shares[0], shares[1], shares[2]
	noise.residues(tier, third, prime)
	tier.Reduce(first, values, prime)
	tier.AddResidues(first, first, third, prime)
	tier.AddResidues(second, first, third, prime)
	tier.AddResidues(third, second, third, prime)
}

// crt has, for each number of primes, the integers that are 1 modulo one prime and 0 modulo the others.
var crt = map[int][]int64{3: crtBasis(modulus3, 3), 4: crtBasis(modulus4, 4)}

func crtBasis(modulus int64, count int) (basis []int64) {
	for _, prime := range primes[:count] {
		others := modulus / int64(prime)
		basis = append(basis, others*inverse(others, prime))
	}
	return basis
}

func inverse(v int64, prime int32) int64 {
	return new(big.Int).ModInverse(big.NewInt(v), big.NewInt(int64(prime))).Int64()
}

// Combine sets dst to the integers that are the sum of each part times its weight, modulo the site's primes.
// A part has len(dst) residues for each prime, one prime after another. The weights are at most 3 in size.
func (s Site) Combine(dst []int32, parts [SeatCount][]byte, weights [SeatCount]int32) {
	var terms [SeatCount * len(primes)]kernel.Term
	for prime, unit := range crt[s.Primes] {
		for seat, part := range parts {
			terms[SeatCount*prime+seat] = kernel.Term{Residues: part[prime*len(dst):], Weight: float64(unit * int64(weights[seat]))}
		}
	}
	tier, _ := kernel.Chosen() // Every tier gives the same bytes.
	tier.Combine(dst, terms[:SeatCount*s.Primes], s.modulus())
}

// checkPrime is the field of Freivalds' check. It exceeds the modulus, so that no wrong integer equals the right one in it.
const checkPrime = 1<<61 - 1

// A checkSum adds products of the field's elements and integers, in 128 signed bits.
type checkSum struct{ high, low uint64 }

func (s checkSum) plus(element uint64, v int32) checkSum {
	high, low := bits.Mul64(element, uint64(int64(v)))
	low, carry := bits.Add64(s.low, low, 0)
	return checkSum{s.high + high - element&uint64(int64(v)>>63) + carry, low}
}

// reduced first adds a multiple of the prime that makes the sum positive.
func (s checkSum) reduced() uint64 { return bits.Rem64(s.high+checkPrime, s.low, checkPrime) }

func dot(elements []uint64, values []int32) uint64 {
	var sum checkSum
	for i, v := range values[:len(elements)] {
		sum = sum.plus(elements[i], v)
	}
	return sum.reduced()
}
