package xslices

import "testing"

func TestResizeSeldomAllocates(t *testing.T) {
	const longest = 10_000
	allocations := testing.AllocsPerRun(1, func() {
		var s []float32
		for n := range longest {
			if s = Resize(Resize(s, n/2), n); len(s) != n {
				t.Fatalf("got %d values, want %d", len(s), n)
			}
		}
	})
	if allocations > 50 {
		t.Errorf("growing to %d values took %v allocations", longest, allocations)
	}
}

func TestCommonPrefix(t *testing.T) {
	for pair, want := range map[[2]string]int{{"", "a"}: 0, {"ab", "bb"}: 0, {"abc", "abd"}: 2, {"ab", "abc"}: 2, {"abc", "abc"}: 3} {
		if a, b := []byte(pair[0]), []byte(pair[1]); CommonPrefix(a, b) != want || CommonPrefix(b, a) != want {
			t.Errorf("%q: got %d and %d, want %d", pair, CommonPrefix(a, b), CommonPrefix(b, a), want)
		}
	}
}
