package report

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/simnet/attack"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

func saveResult(t *testing.T, result any) string {
	data, err := json.Marshal(result)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "result.json")
	if err := os.WriteFile(path, append([]byte("\ufeff"), data...), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPortsDoNotDriftWhereFoldedWeightsDo(t *testing.T) {
	t.Parallel()
	const count = 1000
	model := t.TempDir()
	if err := testmodel.Write(model, 1); err != nil {
		t.Fatal(err)
	}
	stitch := saveResult(t, attack.Result{Attack: "stitch", Finding: "A saved finding.", Points: make([]attacker.Point, 1)})
	r, err := Paper(t.Context(), PaperOptions{
		Options: attack.Options{Model: model, Windows: 1}, Transforms: count, Rotations: count, Results: []string{stitch},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%+v", r)
	link, estimate, lifetime := r.Drift[0], r.Drift[1], r.Drift[2]
	if link.Estimated || math.Abs(link.PerplexityChange) > 0.001 || link.JensenShannon > 1e-6 {
		t.Errorf("a real link drifted: %+v", link)
	}
	if ratio := estimate.RelativeError / link.RelativeError; !(ratio > 0.6 && ratio < 1.5) {
		t.Errorf("sampled rows give %.2f times the real link's error", ratio)
	}
	if ratio := lifetime.RelativeError / link.RelativeError / math.Sqrt(float64(lifetime.Transforms)/count); !(ratio > 0.4 && ratio < 2.5) {
		t.Errorf("the extrapolation is %.2f times what a random walk gives", ratio)
	}
	f32, f16, bf16 := r.Drift[3], r.Drift[4], r.Drift[5]
	if !(1000*f32.JensenShannon < f16.JensenShannon && f16.JensenShannon < bf16.JensenShannon/10) {
		t.Errorf("coarser formats should drift further: %+v", r.Drift[3:6])
	}
	if c := r.Cost; c.RotationBytes < 8*64 || c.PortBytes != 6*64*64 {
		t.Errorf("the cost is %+v", c)
	}

	var page bytes.Buffer
	if err := Write(t.Context(), &page, Options{Results: []string{saveResult(t, r)}}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"A saved finding.", "simnet attack sybil", "folded, orthogonal, bf16"} {
		if !strings.Contains(page.String(), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestReportPlotsSweepsAndKeepsTextAsText(t *testing.T) {
	const hostile = `<script>alert("x")</script>`
	sweep := saveResult(t, attack.Result{
		Attack: "known-prompt", Finding: hostile, Model: hostile, IntactPerplexity: 20, AttackedPerplexity: 21,
		Points: []attacker.Point{
			{Series: hostile, Tokens: 100, Perplexity: 900}, {Series: hostile, Tokens: 1000, Perplexity: 21},
			{Series: hostile, Label: hostile, Control: true, Perplexity: 30},
		},
	})
	var page bytes.Buffer
	if err := Write(t.Context(), &page, Options{Results: []string{sweep}}); err != nil {
		t.Fatal(err)
	}
	if dots := strings.Count(page.String(), "<circle"); dots != 2 {
		t.Errorf("the plot has %d points, want 2", dots)
	}
	for _, unwanted := range []string{"<script", "NaN", "Inf", "ZgotmplZ", "src=", "href=", "url("} {
		if strings.Contains(page.String(), unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	other := saveResult(t, map[string]int{"tokens": 1})
	if err := Write(t.Context(), &page, Options{Results: []string{other}}); err == nil || !strings.Contains(err.Error(), other) {
		t.Errorf("a file of another kind gave %v", err)
	}
}
