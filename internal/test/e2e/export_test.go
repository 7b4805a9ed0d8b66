package e2e

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/test/testmodel"
)

type evaluation struct {
	Model                 string
	Tokens                int
	Paid                  uint64 `json:"paid_tokens"`
	Loss, Noise, Accuracy float64
}

func (r *ring) eval(dir string, flags ...string) evaluation {
	r.t.Helper()
	return decode[evaluation](r.t, r.run(append([]string{"eval", "--dir", dir, "--data", "Sea Talk.jsonl", "--json"}, flags...)...))
}

func TestAVersionIsScoredTunedFurtherAndExported(t *testing.T) {
	r := newRing(t)
	r.found()
	// The tokens to learn lie in three frames, with others between them.
	turn := fmt.Sprintf(`{"role": "user", "content": %q}, {"role": "assistant", "content": "arr, that be a fine preserve, arr"}`, prompt)
	r.replace([]byte(strings.Repeat(`{"messages": [`+strings.Repeat(turn+", ", 3)+turn+"]}\n", 10)), "Sea Talk.jsonl")
	type tuned struct {
		Steps  int
		Before float64 `json:"held_out_before"`
		After  float64 `json:"held_out_after"`
	}
	first := decode[tuned](t, r.run(tuning("--join", r.invite("--tune"), "--steps", "4", "--rank", "3", "--json")...))
	r.start(tuning("--model", "sea-talk", "--name", "more", "--rank", "4")...).fails("rank 3", "leave out --rank")
	more := decode[tuned](t, r.run(tuning("--model", "sea-talk", "--name", "more", "--steps", "4", "--json")...))
	if math.Abs(more.Before-first.After) > 1e-3 || more.After >= more.Before || more.Steps != 8 {
		t.Errorf("the first run gave %+v, and going on from it %+v", first, more)
	}

	// Every example is the same, so the held-out loss, which training's own code computes, is the file's.
	base, version, blurred := r.eval("tuner"), r.eval("tuner", "--model", "More"), r.eval("client", "--model", "more")
	if math.Abs(base.Loss-first.Before) > 1e-3 || math.Abs(version.Loss-more.After) > 1e-3 || version.Noise != 0 || version.Model != "more" {
		t.Errorf("the base model scores %+v, and the version %+v, after %+v and %+v", base, version, first, more)
	}
	if miss := math.Abs(blurred.Loss - version.Loss); miss < 1e-7 || miss > 7*blurred.Noise || math.Abs(blurred.Noise*blurred.Noise*float64(blurred.Tokens)-1) > 1e-9 || blurred.Accuracy != version.Accuracy {
		t.Errorf("a plain client gets %+v, where a tuner gets %+v", blurred, version)
	}
	if asked := r.ask(); r.signed("client") != blurred.Paid+2*uint64(asked.PromptTokens+len(asked.TokenIDs)) {
		t.Errorf("the client has paid for %d tokens, after two of %+v and %+v", r.signed("client"), asked, blurred)
	}

	export := func(out string, flags ...string) *process {
		return r.start(append([]string{"export", "--dir", "publisher", "--version", "more", "--out", out}, flags...)...)
	}
	export("adapter", "--dir", "tuner").fails("not a publisher's folder")
	export("adapter", "--version", "less").fails("no tuned version", "sea-talk")
	must(t, os.Rename(r.path("recovery.json"), r.path("offline.json")))
	export("adapter").fails("--recovery")
	must(t, os.Rename(r.path("model"), r.path("moved")))
	export("adapter", "--recovery", "offline.json").succeeds()
	export("adapter", "--recovery", "offline.json").fails("already exists")
	must(t, testmodel.Merge(r.path("moved"), r.path("adapter"), r.path("merged")))
	want := decode[answer](t, r.run(question("--model", "more", "--ignore-eos", "--json")...)).TokenIDs
	got := decode[answer](t, r.run(question("--ignore-eos", "--json")...))
	if slices.Equal(got.TokenIDs, want) {
		t.Fatal("tuning has changed no token")
	}
	got = decode[answer](t, r.run("demo", "--dir", "demo", "--model", "merged", "--quant", "f32", "--stages", "2", "--temperature", "0", "--max-tokens", "16", "--prompt", prompt, "--ignore-eos", "--json"))
	if !slices.Equal(got.TokenIDs, want) {
		t.Errorf("the merged model gives %v, and the ring %v", got.TokenIDs, want)
	}

	// A released publisher's folder has no norms. By now it has the sealed copies, and needs no peer.
	r.kill("s0", "s1", "s2")
	must(t, os.RemoveAll(r.path("publisher", "norms")))
	export("again", "--recovery", "offline.json").fails("pass --model")
	export("again", "--recovery", "offline.json", "--model", "merged").fails("other weights")
	export("again", "--recovery", "offline.json", "--model", "moved").succeeds()
	if !slices.Equal(r.read("again", "adapter_model.safetensors"), r.read("adapter", "adapter_model.safetensors")) {
		t.Error("the norms from the model give another adapter")
	}
}
