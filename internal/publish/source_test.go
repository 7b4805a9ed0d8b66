package publish

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func TestAQuantisedGGUFFileIsPublishedWithAWarning(t *testing.T) {
	for quant, warned := range map[model.Quant]bool{model.Q8_0: true, model.F16: false} {
		var warning string
		m, err := Publish(t.Context(), Options{Model: testmodel.GGUF() + " ", Out: t.TempDir(), Quant: quant, Warn: func(text string) { warning = text }})
		must(t, err)
		if m.Name != "tiny-q8_0.gguf" || strings.Contains(warning, "quantised twice") != warned {
			t.Errorf("%s: published %q with the warning %q", quant, m.Name, warning)
		}
	}
}

func TestNoWeightsAreFetchedForWhatWillBeRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, testmodel.Write(dir, 1))
	var broken atomic.Value // the name of a file to spoil
	var weights atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		if r.Method == http.MethodGet && path.Ext(name) == ".safetensors" {
			weights.Add(1)
		}
		if name == broken.Load() {
			_, _ = io.WriteString(w, `{"model_type": "mamba"}`)
		} else {
			http.ServeFile(w, r, filepath.Join(dir, name))
		}
	}))
	defer server.Close()
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_OFFLINE", "0")
	publish := func(spoilt string, o Options) error {
		t.Setenv("HF_HUB_CACHE", t.TempDir())
		broken.Store(spoilt)
		o.Model, o.Out = "org/tiny", t.TempDir()
		_, err := Publish(t.Context(), o)
		return err
	}
	for want, err := range map[string]error{
		"mamba":                 publish("config.json", Options{}),
		"tokenizer":             publish("tokenizer.json", Options{}),
		"into 99 stages":        publish("", Options{Stages: 99}),
		"the entry cannot have": publish("", Options{EntryLayers: 99}),
		"--calibration":         publish("", Options{Quant: model.Q4_0, Calibration: filepath.Join(dir, "missing.txt")}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || weights.Load() > 0 {
			t.Errorf("got %v after %d downloads of weights, want %q", err, weights.Load(), want)
		}
	}
	if must(t, publish("", Options{})); weights.Load() != 1 {
		t.Errorf("the weights were fetched %d times", weights.Load())
	}
}
