package memo

import (
	"errors"
	"strconv"
	"testing"
)

func TestOnlyAPassOnTheSameInputsIsRemembered(t *testing.T) {
	var m Memo[int]
	runs := 0
	once := func(outcome error, a, b string) int {
		run, _ := m.Once(func() (int, error) { runs++; return runs, outcome }, []byte(a), []byte(b))
		return run
	}
	got := [...]int{once(errors.New("bad"), "ab", "c"), once(nil, "ab", "c"), once(nil, "ab", "c"), once(nil, "a", "bc")}
	if got != [...]int{1, 2, 2, 3} {
		t.Errorf("the results came from runs %v", got)
	}
	for i := range limit {
		once(nil, strconv.Itoa(i), "")
	}
	if len(m.passed) > limit {
		t.Errorf("it holds %d results", len(m.passed))
	}
}
