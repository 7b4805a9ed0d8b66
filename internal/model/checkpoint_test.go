package model_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

const headName = "lm_head.weight"

type tensors = []testmodel.Tensor

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *model.Checkpoint {
	t.Helper()
	c, err := model.Open(dir)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func wantRefusal(t *testing.T, dir, want string) {
	t.Helper()
	if _, err := model.Open(dir); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func folder(t *testing.T, content tensors) string {
	dir := t.TempDir()
	must(t, testmodel.Write(dir, 1))
	must(t, testmodel.WriteSafetensors(filepath.Join(dir, "model.safetensors"), content))
	return dir
}

func without(name string) tensors {
	return slices.DeleteFunc(testmodel.Tensors(1), func(t testmodel.Tensor) bool { return t.Name == name })
}

func scalar(name string) testmodel.Tensor {
	return testmodel.Tensor{Weight: model.Weight{Name: name, Shape: []int{1}}, Values: []float32{1}}
}

func TestRopeFrequenciesMatchTransformers(t *testing.T) {
	for _, name := range testmodel.Names() {
		reference, err := testmodel.LoadReference(name)
		must(t, err)
		got := open(t, testmodel.Dir(name)).Config.RopeFrequencies()
		near := func(a, b float32) bool { return math.Abs(float64(a/b)-1) < 3e-7 }
		if !slices.EqualFunc(got, reference.RopeFrequencies, near) {
			t.Errorf("%s: got %v, want %v", name, got, reference.RopeFrequencies)
		}
	}
}

func TestRead(t *testing.T) {
	c := open(t, folder(t, append(testmodel.Tensors(1), scalar("model.layers.0.self_attn.rotary_emb.inv_freq"))))
	if c.Config != testmodel.Config() {
		t.Errorf("got %+v", c.Config)
	}
	for _, tensor := range testmodel.Tensors(1) {
		got := make([]float32, len(tensor.Values)-3)
		must(t, c.Read(tensor.Parts[0].Name, 3, got))
		if !slices.Equal(got, tensor.Values[3:]) {
			t.Errorf("%s differs", tensor.Name)
		}
		if c.Read(tensor.Parts[0].Name, 4, got) == nil || c.Read(tensor.Parts[0].Name, -1, got) == nil || c.Read("absent", 0, got) == nil {
			t.Errorf("a read outside %s succeeded", tensor.Name)
		}
	}
}

func TestTensorRefusals(t *testing.T) {
	const name = "model.layers.5.mlp.up_proj.weight"
	wantRefusal(t, folder(t, without(name)), name+" is missing")
	wantRefusal(t, folder(t, without(headName)), "lm_head.weight is missing")
	wantRefusal(t, folder(t, append(without(name), scalar(name))), "shape [1], but config.json implies [128 64]")
	wantRefusal(t, folder(t, append(testmodel.Tensors(1), scalar("lm_head.bias"))), `"lm_head.bias" is no part`)
	wantRefusal(t, t.TempDir(), "name a folder that holds")
}

func TestFilesAsEditorsAndGitLeaveThem(t *testing.T) {
	dir := folder(t, testmodel.Tensors(1))
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), append([]byte("\ufeff"), config...), 0o600))
	if got := open(t, dir).Config; got != testmodel.Config() {
		t.Errorf("after a byte order mark: got %+v", got)
	}
	for _, name := range []string{"model.safetensors", "config.json"} {
		dir := folder(t, nil)
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("version https://git-lfs.github.com/spec/v1\n"), 0o600))
		wantRefusal(t, dir, name)
		wantRefusal(t, dir, "git lfs pull")
	}
}

func TestTiedModelThatStoresAHead(t *testing.T) {
	embedding := testmodel.Tensors(1)[0]
	head := testmodel.Tensor{Weight: model.Weight{Name: headName, Shape: embedding.Shape}, Values: embedding.Values}
	for name, test := range map[string]struct {
		content tensors
		tied    bool
	}{
		"no head":        {without(headName), true},
		"only a head":    {without("model.embed_tokens.weight"), true},
		"equal head":     {append(without(headName), head), true},
		"different head": {testmodel.Tensors(1), false},
	} {
		dir := folder(t, test.content)
		path := filepath.Join(dir, "config.json")
		config, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, []byte(strings.Replace(string(config), `embeddings": false`, `embeddings": true`, 1)), 0o600))
		if got := open(t, dir).Config.TiedHead; got != test.tied {
			t.Errorf("%s: tied is %v", name, got)
		}
	}
}

func TestIndexRefusals(t *testing.T) {
	dir := folder(t, testmodel.Tensors(1))
	must(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "all")))
	must(t, testmodel.WriteSafetensors(filepath.Join(dir, "again"), tensors{scalar(headName)}))
	wantRefusal(t, dir, "download the weights as safetensors")
	for files, want := range map[string]string{
		``:                      "names 0 files",
		`"a":"../all"`:          "inside the model's folder",
		`"a":"/all"`:            "inside the model's folder",
		`"a":"."`:               "not a regular file",
		`"a":"all","b":"gone"`:  `"gone": the file is missing`,
		`"a":"all","b":"again"`: "also in another file",
	} {
		must(t, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), []byte(`{"weight_map":{`+files+`}}`), 0o600))
		wantRefusal(t, dir, want)
	}
}
