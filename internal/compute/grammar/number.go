package grammar

import (
	"math"
	"sort"
)

// A number ends after so many digits. With a fraction it has fewer, so that it is exactly the float that it is compared as.
const (
	wholeDigits    = 18
	fractionDigits = 15
	exponentDigits = 2
)

// bounds are inclusive.
type bounds struct {
	low, high float64
	integer   bool
}

// exact narrows bounds that are too large to have been read exactly.
func (b bounds) exact() bounds {
	if size := math.Abs(b.low); size >= 1<<53 && !math.IsInf(size, 0) {
		b.low = math.Nextafter(b.low, math.Inf(1))
	}
	if size := math.Abs(b.high); size >= 1<<53 && !math.IsInf(size, 0) {
		b.high = math.Nextafter(b.high, math.Inf(-1))
	}
	return b
}

func (b bounds) open() bool { return math.IsInf(b.low, -1) && math.IsInf(b.high, 1) }

func (b bounds) any() bool { return b.anyWithSign(false) || b.anyWithSign(true) }

func (b bounds) anyWithSign(negative bool) bool {
	for first := range uint64(10) {
		if b.reachable(numeral{value: first, digits: 1, negative: negative}) {
			return true
		}
	}
	return false
}

// A numeral is the start of a number.
type numeral struct {
	value            uint64 // of its digits, without the point
	digits, decimals uint8
	negative, point  bool
}

// reachable reports whether n, or a number that starts with it, is within the bounds.
func (b bounds) reachable(n numeral) bool {
	for more := 0; int(n.digits)+more <= wholeDigits; more++ {
		decimals := max(fractionDigits-int(n.digits)-more, 0)
		if b.integer {
			decimals = 0
		}
		if b.hit(n, more+decimals, int(n.decimals)+decimals) {
			return true
		}
		if n.point || n.value == 0 {
			break
		}
	}
	return false
}

// hit reports whether n, with so many digits added and so many in all after the point, can be within the bounds.
func (b bounds) hit(n numeral, added, decimals int) bool {
	low, high := b.low, b.high
	if n.negative {
		low, high = max(-high, math.SmallestNonzeroFloat64), -low // No minus zero.
	}
	count := uint64(math.Pow10(added))
	at := func(i uint64) float64 { return float64(n.value*count+i) / math.Pow10(decimals) }
	switch {
	case at(0) > high || at(count-1) < low:
		return false
	case at(0) >= low || at(count-1) <= high:
		return true
	}
	return at(uint64(sort.Search(int(count), func(i int) bool { return at(uint64(i)) >= low }))) <= high
}

func isDigit(b byte) bool { return b >= '0' && b <= '9' }

func (m *machine) number(t thread, b byte) {
	limits, n := t.node.bounds, &t.numeral
	m.work.spend(wholeDigits)
	afterDigit := n.digits > 0 && (!n.point || n.decimals > 0)
	switch {
	case t.phase == exponent:
		m.exponent(t, b)
	case b == '-' && n.digits == 0 && !n.negative && limits.anyWithSign(true):
		n.negative = true
		m.emit(t)
	case b == '.' && afterDigit && !n.point && !limits.integer && n.digits < fractionDigits:
		if n.point = true; limits.reachable(*n) {
			m.emit(t)
		}
	case b|0x20 == 'e' && afterDigit && !limits.integer && limits.open():
		m.emit(thread{node: t.node, below: t.below, phase: exponent})
	case isDigit(b):
		if n.point && n.digits == fractionDigits || !n.point && n.digits > 0 && n.value == 0 {
			return
		}
		if n.value, n.digits = n.value*10+uint64(b-'0'), n.digits+1; n.point {
			n.decimals++
		}
		if limits.reachable(*n) {
			m.emit(t)
			if limits.hit(*n, 0, int(n.decimals)) {
				m.finish(t)
			}
		}
	}
}

// exponent counts bytes in offset, and digits in index.
func (m *machine) exponent(t thread, b byte) {
	switch t.offset++; {
	case (b == '+' || b == '-') && t.offset == 1:
		m.emit(t)
	case isDigit(b) && t.index < exponentDigits:
		t.index++
		m.emit(t)
		m.finish(t)
	}
}
