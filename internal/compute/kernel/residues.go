package kernel

// A residue is one signed byte from -(p-1)/2 to (p-1)/2, for an odd prime p of at most 251.

// MaxResidueSum is the most products of residues that fit in an int32.
const MaxResidueSum = 1 << 17

// MultiplyResidues sets sums, which is [tokens, rows], to x W'. W is [rows, cols] and x is [tokens, cols].
func (t Tier) MultiplyResidues(sums []int32, w, x []byte, cols int) {
	rows := len(w) / cols
	for token := range len(x) / cols {
		for r := range rows {
			var sum int32
			row := w[r*cols:][:cols]
			for i, v := range x[token*cols:][:cols] {
				sum += int32(int8(v)) * int32(int8(row[i]))
			}
			sums[token*rows+r] = sum
		}
	}
}

// AddTransposedResidues adds g W to sums, which is [tokens, cols]. W is [rows, cols], and g's rows begin step apart.
func (t Tier) AddTransposedResidues(sums []int32, w, g []byte, step, cols int) {
	for token := range len(sums) / cols {
		out := sums[token*cols:][:cols]
		for r, v := range g[token*step:][:len(w)/cols] {
			for i, weight := range w[r*cols:][:cols] {
				out[i] += int32(int8(v)) * int32(int8(weight))
			}
		}
	}
}

// Reduce sets dst to the residues of values.
func (t Tier) Reduce(dst []byte, values []int32, prime int32) {
	for i, v := range values {
		dst[i] = wrap(v%prime, prime)
	}
}

// AddResidues sets dst to a + b. It may be either of them.
func (t Tier) AddResidues(dst, a, b []byte, prime int32) {
	for i := range dst {
		dst[i] = wrap(int32(int8(a[i]))+int32(int8(b[i])), prime)
	}
}

// AreResidues reports whether every byte is in a residue's range.
func (t Tier) AreResidues(values []byte, prime int32) bool {
	half := byte(prime / 2)
	var top byte
	for _, v := range values {
		top = max(top, v+half)
	}
	return int32(top) < prime
}

// wrap centres a value that is less than a prime away from zero, without a branch on it.
func wrap(v, prime int32) byte {
	half := prime / 2
	return byte(v - prime&((half-v)>>31) + prime&((v+half)>>31))
}
