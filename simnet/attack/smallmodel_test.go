package attack

import (
	"strings"
	"testing"

	"github.com/gimbal/gimbal/simnet/attack/backprop"
)

func TestParseSmallModel(t *testing.T) {
	for name, want := range map[string]int{"small:5000": 5000, " Small:7\n": 7, "small": 0, "owner/small:7": 0} {
		if got, err := parseSmallModel(name); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", name, got, err, want)
		}
	}
	for _, name := range []string{"small:", "small:0", "small:-4", "small:1e6", "small:99999999999"} {
		if _, err := parseSmallModel(name); err == nil || !strings.Contains(err.Error(), "small:TOKENS") {
			t.Errorf("%q: got %v, want an error that shows the form", name, err)
		}
	}
}

func FuzzParseSmallModel(f *testing.F) {
	f.Add("small:12")
	f.Fuzz(func(t *testing.T, name string) {
		if tokens, err := parseSmallModel(name); tokens < 0 || tokens > backprop.MaxTokens || err != nil && tokens != 0 {
			t.Errorf("got %d, %v", tokens, err)
		}
	})
}

func TestStoriesFollowTheSeed(t *testing.T) {
	text := makeStories(1, 5000)
	if len(text) < 5000 || text != makeStories(1, 5000) || text == makeStories(2, 5000) || strings.Contains(text, "HERO") {
		t.Errorf("got %d bytes:\n%s", len(text), text)
	}
}

func BenchmarkTrainSmallModel(b *testing.B) {
	const tokens = 10 * smallWindow
	var text []int32
	for _, c := range makeStories(1, tokens) {
		text = append(text, c)
	}
	for b.Loop() {
		if err := trainSmallModel(b.Context(), b.TempDir(), text, tokens, 1, func(string, int64, int64) {}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*tokens)/b.Elapsed().Seconds(), "tokens/s")
}
