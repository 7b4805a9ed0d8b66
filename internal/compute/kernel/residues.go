package kernel

// A residue is one signed byte from -(p-1)/2 to (p-1)/2, for an odd prime p of at most 251.

// MaxResidueSum is the most products of residues that fit in an int32.
const MaxResidueSum = 1 << 17

// Bands is how many runs of rows MultiplyResidues reads side by side. A core fetches four streams that lie far apart
// faster than one.
const Bands = 4

// Assembly takes whole units, and the Go twins do the rest.
const (
	residueLanes = 32 // values in an element-wise step, and columns in a product's
	stackRows    = 32 // rows that AddTransposedResidues adds up before it stores

	// bandAhead is how far along each band the fetching is ahead of a lone token.
	bandAhead = 768
)

// residueTile is the argument of an assembly product. A strip is one row of each band. Strides are in bytes.
type residueTile struct {
	sums                        *int32
	w, x                        *byte
	rows, cols, tokens          int
	sumStride, wStride, xStride int
	fetchStart, fetchStep       int // the first byte to prefetch, from w, and how far each step moves on
}

// spreadFetching shares the prefetching of the next weights among the passes over these: one for each group of tokens, and one
// for each token left over. A step of a pass reads so many bytes of a stream.
func (args *residueTile) spreadFetching(group, stepBytes int) {
	passes := args.tokens/group + args.tokens%group
	args.fetchStep = (stepBytes + passes - 1) / passes
}

// whole is how many of n values the tier's assembly takes, in units of a power of two.
func (t Tier) whole(n, unit int) int {
	if t == Generic {
		return 0
	}
	return n &^ (unit - 1)
}

// MultiplyResidues sets sums, which is [tokens, Bands, rows], to the products of x, which is [tokens, cols], and every row of w.
// Each band is [rows, cols], and they begin so many bytes apart.
func (t Tier) MultiplyResidues(sums []int32, w, x []byte, rows, cols, apart int) {
	tokens, whole := len(x)/cols, t.whole(cols, residueLanes)
	if rows == 0 || tokens == 0 {
		return
	}
	_, _ = sums[tokens*rows*Bands-1], w[(Bands-1)*apart+rows*cols-1]
	if whole == 0 {
		clear(sums[:tokens*rows*Bands])
	} else {
		args := residueTile{
			sums: &sums[0], w: &w[0], x: &x[0], rows: rows, cols: whole, tokens: tokens,
			sumStride: 4 * rows, wStride: apart, xStride: cols, fetchStart: bandAhead,
		}
		if tokens > 1 { // The first pass reads the whole strip, so the fetching must be a strip ahead.
			args.fetchStart = max(bandAhead, cols)
		}
		t.dots(&args)
	}
	if whole == cols {
		return
	}
	for token := range tokens {
		for i := range rows * Bands {
			var sum int32
			row := w[i/rows*apart+i%rows*cols:][whole:cols]
			for at, v := range x[token*cols:][whole:cols] {
				sum += int32(int8(v)) * int32(int8(row[at]))
			}
			sums[token*rows*Bands+i] += sum
		}
	}
}

// AddTransposedResidues adds g W to sums, which is [tokens, cols]. W is [rows, cols], and g's rows begin step apart.
func (t Tier) AddTransposedResidues(sums []int32, w, g []byte, step, cols int) {
	rows, tokens := len(w)/cols, len(sums)/cols
	if rows == 0 || tokens == 0 {
		return
	}
	_ = g[(tokens-1)*step+rows-1]
	wholeRows, wholeCols := t.whole(rows, stackRows), t.whole(cols, residueLanes)
	for r := 0; r < wholeRows && wholeCols > 0; r += stackRows {
		args := residueTile{
			sums: &sums[0], w: &w[r*cols], x: &g[r], cols: wholeCols, tokens: tokens,
			sumStride: 4 * cols, wStride: cols, xStride: step, fetchStart: stackRows * cols,
		}
		t.addStack(&args)
	}
	if wholeRows == rows && wholeCols == cols {
		return
	}
	for token := range tokens {
		for r, v := range g[token*step:][:rows] {
			from := wholeCols
			if r >= wholeRows {
				from = 0
			}
			out := sums[token*cols:][from:cols]
			for i, weight := range w[r*cols:][from:cols] {
				out[i] += int32(int8(v)) * int32(int8(weight))
			}
		}
	}
}

// Reduce sets dst to the residues of values.
func (t Tier) Reduce(dst []byte, values []int32, prime int32) {
	n := t.whole(len(values), residueLanes)
	if n > 0 {
		_ = dst[n-1]
		reduceVector(&dst[0], &values[0], n, prime)
	}
	for i := n; i < len(values); i++ {
		dst[i] = wrap(values[i]%prime, prime)
	}
}

// AddResidues sets dst to a + b. It may be either of them.
func (t Tier) AddResidues(dst, a, b []byte, prime int32) {
	n := t.whole(len(dst), residueLanes)
	if n > 0 {
		_, _ = a[n-1], b[n-1]
		addResiduesVector(&dst[0], &a[0], &b[0], n, prime)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = wrap(int32(int8(a[i]))+int32(int8(b[i])), prime)
	}
}

// AreResidues reports whether every byte is in a residue's range.
func (t Tier) AreResidues(values []byte, prime int32) bool {
	half := byte(prime / 2)
	var top byte
	n := t.whole(len(values), residueLanes)
	if n > 0 {
		top = topVector(&values[0], n, half)
	}
	for _, v := range values[n:] {
		top = max(top, v+half)
	}
	return int32(top) < prime
}

// A sieve has, for each set of eight bytes' places, those places in order and their number.
type sieve struct {
	places [256][8]byte
	counts [256]byte
}

var keptBytes = func() (s sieve) {
	for set := range s.places {
		for place := range byte(8) {
			if set>>place&1 == 1 {
				s.places[set][s.counts[set]] = place
				s.counts[set]++
			}
		}
	}
	return s
}()

// Sift centres the bytes that are less than the prime, puts them in dst in order, and returns their number. So uniform bytes
// give uniform residues. It may spoil as much of dst as src is long.
func (t Tier) Sift(dst, src []byte, prime int32) (kept int) {
	n := t.whole(len(src), residueLanes)
	if n > 0 {
		_ = dst[n-1]
		kept = siftVector(&dst[0], &src[0], n, prime, &keptBytes)
	}
	for _, b := range src[n:] {
		dst[kept] = b - byte(prime/2)
		kept += int(uint32(int32(b)-prime) >> 31)
	}
	return kept
}

// wrap centres a value that is less than a prime away from zero, without a branch on it.
func wrap(v, prime int32) byte {
	half := prime / 2
	return byte(v - prime&((half-v)>>31) + prime&((v+half)>>31))
}
