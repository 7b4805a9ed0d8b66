package kernel

import "math"

// Block is BlockSize activations in 8 bits. A value is its quant times its set's step times the scale.
//
// Each half of a block has two sets of eight: quants {0,1,4,5,8,9,12,13} and the others, which
// are what VPMADDUBSW sends to one 16-bit sum. AVX2 gives each set the finest step at which
//
//   - quants 2i and 2i+1 add up to at most 128 in size, so VPMADDUBSW cannot saturate against
//     unsigned weights, and needs no sign shuffle;
//   - the sizes of its quants add up to at most 255, so its products can be added in 16 bits.
//
// Steps cost it nothing, since it widens those sums by multiplying. The other tiers' steps are all 1.
type Block struct {
	quants  [BlockSize]int8
	halves  [2]sets
	scale   float32 // f32, since a first token's activations can overflow f16
	counter int32   // cancels what weightBias adds to the whole block, if the steps are 1
}

type sets struct {
	steps    [2]int16
	counters [2]int16 // cancel what weightBias adds to each set; only AVX2 has them
}

const (
	halfBlock = BlockSize / 2
	// setWeight keeps the sizes in a set under 251.5 before rounding, which adds at most 4.
	setWeight = 0.505
	// A step is up to about stepLevels times stepUnit, by which it is divided for Q4's high nibbles.
	stepLevels = 256
	stepUnit   = 16
	// leastPeak keeps the inverse of a scale finite, and its products from being slow denormal numbers.
	leastPeak = 1e-26
)

// Quantise rounds src, which is whole blocks, into dst. Only the same tier, or Generic, can multiply them.
func (t Tier) Quantise(dst []Block, src []float32) {
	if t != AVX2 {
		t.quantiseEvenly(dst, src)
	} else if dst = dst[: len(src)/BlockSize : len(dst)]; len(dst) > 0 {
		quantiseInStepsVector(&dst[0], &src[0], len(dst))
	}
}

// quantiseTwin is the tier's Quantise in plain Go.
func (t Tier) quantiseTwin(dst []Block, src []float32) {
	set := (*Block).setEvenly
	if t == AVX2 {
		set = (*Block).setInSteps
	}
	for i := range len(src) / BlockSize {
		set(&dst[i], (*[BlockSize]float32)(src[i*BlockSize:]))
	}
}

// quantiseEvenly leaves every step 1.
func (t Tier) quantiseEvenly(dst []Block, src []float32) {
	dst = dst[: len(src)/BlockSize : len(dst)]
	if t != Generic && len(dst) > 0 {
		quantiseVector(&dst[0], &src[0], len(dst))
		return
	}
	for i := range dst {
		dst[i].setEvenly((*[BlockSize]float32)(src[i*BlockSize:]))
	}
}

func (b *Block) setEvenly(x *[BlockSize]float32) {
	peak := float32(leastPeak)
	for _, v := range x {
		peak = max(peak, abs(v))
	}
	even := sets{steps: [2]int16{1, 1}}
	*b = Block{halves: [2]sets{even, even}, scale: peak / 127}
	inverse := 127 / peak
	for i, v := range x {
		b.quants[i] = int8(math.RoundToEven(float64(v * inverse)))
		b.counter -= int32(b.quants[i]) * weightBias
	}
}

func (b *Block) setInSteps(x *[BlockSize]float32) {
	peaks := [2][2]float32{{setPeak(x[0:]), setPeak(x[2:])}, {setPeak(x[halfBlock:]), setPeak(x[halfBlock+2:])}}
	peak := max(leastPeak, peaks[0][0], peaks[0][1], peaks[1][0], peaks[1][1])
	*b = Block{scale: peak / (127 * stepLevels * stepUnit)}
	ratio := stepLevels / peak
	for i, v := range x {
		half, set := i/halfBlock, i/2%2
		level := int16(peaks[half][set]*ratio) + 1
		b.quants[i] = int8(math.RoundToEven(float64(v * (127 * ratio / float32(level)))))
		b.halves[half].steps[set] = level * stepUnit
		b.halves[half].counters[set] -= int16(b.quants[i]) * weightBias
	}
}

// setPeak is the size that may round to 127, in the set that starts x.
func setPeak(x []float32) (peak float32) {
	for i := 0; i < halfBlock; i += groupSize {
		peak = max(peak, abs(x[i]), abs(x[i+1]), abs(x[i]+x[i+1]))
	}
	sizes := func(i int) float32 { return (abs(x[i]) + abs(x[i+8])) + (abs(x[i+4]) + abs(x[i+12])) }
	return max(peak, (sizes(0)+sizes(1))*setWeight)
}

func abs(x float32) float32 {
	return math.Float32frombits(math.Float32bits(x) &^ (1 << 31))
}
