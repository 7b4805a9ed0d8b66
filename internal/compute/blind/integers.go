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
func round(dst []int32, values []float32, longest int64) (step float64) {
	var squares float64
	for _, v := range values {
		squares += float64(v) * float64(v)
	}
	if squares == 0 || !(squares <= math.MaxFloat64) {
		clear(dst)
		return squares * 0
	}
	scale := float64(longest) / math.Sqrt(squares)
	for shrink := 0.999; ; shrink *= shrink {
		scale *= shrink
		var rounded int64
		for i, v := range values {
			dst[i] = int32(math.RoundToEven(float64(v) * scale))
			rounded += int64(dst[i]) * int64(dst[i])
		}
		if rounded <= longest*longest {
			return 1 / scale
		}
	}
}

// split gives seat i the residues of values plus i times fresh noise.
func split(tier kernel.Tier, shares *[SeatCount][]byte, values []int32, prime int32, noise *uniform) {
	// The last share holds the noise until its turn.
	first, second, third := shares[0], shares[1], shares[2]
	noise.residues(third, prime)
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
	const piece = 256
	var sums [piece]int64
	basis := crt[s.Primes]
	for at := 0; at < len(dst); at += piece {
		out := dst[at:min(at+piece, len(dst))]
		sums := sums[:len(out)]
		clear(sums)
		for prime, unit := range basis {
			from := prime*len(dst) + at
			a, b, c := parts[0][from:][:len(sums)], parts[1][from:][:len(sums)], parts[2][from:][:len(sums)]
			for i := range sums {
				sums[i] += unit * int64(weights[0]*int32(int8(a[i]))+weights[1]*int32(int8(b[i]))+weights[2]*int32(int8(c[i])))
			}
		}
		// Constants let the compiler multiply instead of dividing. The offset makes a sum positive, and centres the result.
		if s.Primes == 3 {
			for i, sum := range sums {
				out[i] = int32(uint64(sum+modulus3<<16+modulus3/2)%modulus3 - modulus3/2)
			}
		} else {
			for i, sum := range sums {
				out[i] = int32(uint64(sum+modulus4<<16+modulus4/2)%modulus4 - modulus4/2)
			}
		}
	}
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
