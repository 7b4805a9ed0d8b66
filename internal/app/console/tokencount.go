package console

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A TokenCount is a flag's value, as people write a large number: 1500000, 1,500,000, 1_500_000, 1.5e6 or 1.5M.
type TokenCount int64

func (c *TokenCount) String() string { return strconv.FormatInt(int64(*c), 10) }

// Type implements pflag.Value.
func (*TokenCount) Type() string { return "int" }

// Set implements pflag.Value.
func (c *TokenCount) Set(text string) error {
	text, scale := strings.ToLower(strings.TrimSpace(text)), 1.0
	for suffix, factor := range map[string]float64{"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12} {
		if strings.HasSuffix(text, suffix) {
			scale = factor
		}
	}
	if scale > 1 {
		text = text[:len(text)-1]
	}
	// A comma that does not set off thousands may be meant as a decimal point.
	groups := strings.Split(strings.ReplaceAll(text, "_", ","), ",")
	n, err := strconv.ParseFloat(strings.Join(groups, ""), 64)
	if n *= scale; err != nil || !(n >= 0 && n <= 1<<53) || math.Abs(n-math.Round(n)) > 1e-3 || scale == 1 && strings.Contains(text, ".") && !strings.Contains(text, "e") ||
		slices.ContainsFunc(groups[1:], func(group string) bool { return len(group) != 3 }) {
		return errors.New("give a whole number of tokens, such as 1500000, 1,500,000 or 1.5M")
	}
	*c = TokenCount(math.Round(n))
	return nil
}
