package engine

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
)

var errUnreachable = errors.New("the holder has gone")

// plainProducts shares no code with the kernels. It fails at the call whose number is failAt.
type plainProducts struct {
	sites         []model.Site
	weights       Tensors
	calls, failAt int
}

// each visits every weight of a site for every token, with its places in the input and in output i.
func (p *plainProducts) each(id SiteID, values int, visit func(i, in, out int, weight float32)) error {
	site := p.sites[id.Site]
	for i, projection := range site.Projections {
		w := p.weights[model.LayerTensor(id.Layer, projection.Name+".weight")]
		for token := range values / site.Inputs {
			for at, weight := range w.Values {
				visit(i, token*w.Cols+at%w.Cols, token*w.Rows+at/w.Cols, weight)
			}
		}
	}
	if p.calls++; p.calls == p.failAt {
		return errUnreachable
	}
	return nil
}

func (p *plainProducts) Multiply(id SiteID, outputs [][]float32, input []float32, add bool) error {
	for _, output := range outputs {
		if !add {
			clear(output)
		}
	}
	return p.each(id, len(input), func(i, in, out int, weight float32) { outputs[i][out] += weight * input[in] })
}

func (p *plainProducts) MultiplyTransposed(id SiteID, dst []float32, gradients [][]float32) error {
	clear(dst)
	return p.each(id, len(dst), func(i, in, out int, weight float32) { dst[in] += weight * gradients[i][out] })
}

// withPlainProducts returns an ordinary stage, and its twin that has none of the layers' matrices.
func withPlainProducts(t *testing.T) (local, remote *Stage, products *plainProducts) {
	c, pool := oddConfig(), newPool(t, 2)
	local = randomStage(t, c, model.F32, pool)
	products = &plainProducts{sites: c.Layer(0).Sites(), weights: tensorsOf(t, local)}
	all := model.Range{End: c.Layers}
	remote, err := Shard{ShardSpec: model.ShardSpec{Config: c, Layers: all, Blind: all, Quant: model.F32}, Products: products}.blank(pool)
	must(t, err)
	t.Cleanup(remote.Close)
	kept := maps.Clone(products.weights)
	maps.DeleteFunc(kept, func(name string, d Dense) bool { return d.Rows > 1 && !slices.Contains(c.HeadMatrices(), name) })
	must(t, remote.SetTensors(kept))
	if held := len(tensorsOf(t, remote)); held != len(kept) {
		t.Fatalf("the stage holds %d tensors, and needs only %d", held, len(kept))
	}
	return local, remote, products
}

func TestAStageServesAndTunesThroughOtherProducts(t *testing.T) {
	local, remote, products := withPlainProducts(t)
	const prompt = 20
	width := local.config.Width
	run := func(s *Stage) map[string][]float32 {
		served, cache := randomValues(1, (prompt+1)*width), s.NewCache()
		must(t, s.Forward([]Span{{Cache: cache, Count: prompt}}, served[:prompt*width]))
		must(t, s.Forward([]Span{{Cache: cache, Position: prompt, Count: 1}}, served[prompt*width:]))
		adapter, values := randomAdapter(t, s, 2)
		x, dx, sums := randomValues(3, prompt*width), randomValues(4, prompt*width), make([]float32, len(values))
		tape := adapter.NewTape(sums)
		must(t, tape.Forward(x, []int{prompt}))
		must(t, tape.Backward(dx, nil))
		return map[string][]float32{"served states": served, "adapted states": x, "gradient": dx, "adapter's gradient": sums}
	}
	want := run(local)
	for what, got := range run(remote) {
		if e := relativeError(got, want[what]); !(e < 1e-5) {
			t.Errorf("%s: the relative error is %.2g", what, e)
		}
	}
	if passes := 4; products.calls != passes*4*local.config.Layers {
		t.Errorf("%d calls, which is not four for each layer of each pass", products.calls)
	}
}

func TestAnyFailedProductCanBeTriedAgain(t *testing.T) {
	_, s, products := withPlainProducts(t)
	width, cache := s.config.Width, s.NewCache()
	must(t, s.Forward([]Span{{Cache: cache, Count: 5}}, randomValues(1, 5*width)))
	batch, input, tape := []Span{{Cache: cache, Position: 3, Count: 4}}, randomValues(2, 4*width), s.NewTape()
	want := slices.Clone(input)
	must(t, s.Forward(batch, want))
	for call := 1; call <= 4*s.config.Layers; call++ {
		wantFailure := func(work func() error) {
			t.Helper()
			products.failAt = products.calls + call
			if err := work(); !errors.Is(err, errUnreachable) {
				t.Fatalf("call %d failed, and gave %v", call, err)
			}
		}
		x := slices.Clone(input)
		wantFailure(func() error { return s.Forward(batch, x) })
		if cache.Len() != 3 {
			t.Errorf("the cache claims %d tokens", cache.Len())
		}
		must(t, s.Forward(batch, x))
		wantSame(t, "the second try", x, want)

		must(t, tape.Forward(x, []int{4}))
		wantFailure(func() error { return tape.Forward(x, []int{4}) })
		wantError(t, tape.Backward(x, nil), "holds nothing")
		must(t, tape.Forward(x, []int{4}))
		wantFailure(func() error { return tape.Backward(x, nil) })
	}
}
