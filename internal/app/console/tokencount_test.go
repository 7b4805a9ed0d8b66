package console

import "testing"

func TestTokensAreReadAsPeopleWriteThem(t *testing.T) {
	for _, text := range []string{"1500000", "1,500,000", "1_500_000", "1.5e6", "1.5M", " 1.5m ", "1500k", "1,500K", "0.0015B"} {
		if n := new(TokenCount); n.Set(text) != nil || *n != 1_500_000 {
			t.Errorf("%q is %d", text, *n)
		}
	}
	for _, text := range []string{"", "M", "1,5M", "1.500", "1.5", "-1", "NaN", "inf", "1e30", "many"} {
		if n := new(TokenCount); n.Set(text) == nil {
			t.Errorf("%q is %d", text, *n)
		}
	}
}

func FuzzTokenCount(f *testing.F) {
	f.Add("1,500k")
	f.Fuzz(func(t *testing.T, text string) {
		var n, again TokenCount
		if n.Set(text) == nil && (n < 0 || again.Set(n.String()) != nil || again != n) {
			t.Errorf("%q is %d, and then %d", text, n, again)
		}
	})
}
